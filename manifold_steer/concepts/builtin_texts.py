"""Sentiment, emotions and seasons: concepts that whole texts show.

Every sentence here is model-written and model-labelled. Within a concept the values share their
subjects, so that the centroids differ in the concept and in little else.
"""

from manifold_steer.concepts.concept import Concept


def sentiment() -> Concept:
    """One to five stars, on a line, with 20 model-written sentences for each.

    Returns:
        A concept of texts whose values are 1 to 5.

    Example:
        >>> stars = ms.fit(model, ms.concepts.sentiment())
    """
    texts, labels = _labelled(_SENTIMENT)
    return Concept.from_texts(texts, [int(label) for label in labels], name="sentiment")


def emotions() -> Concept:
    """Six emotions on a circle, with 24 model-written sentences for each.

    The circle runs from pleasant through aroused and unpleasant to quiet, and back.

    Returns:
        A concept of texts whose values are joyful, surprised, afraid, angry, sad and calm.

    Example:
        >>> mood = ms.fit(model, ms.concepts.emotions())
    """
    texts, labels = _labelled(_EMOTIONS)
    values = list(_EMOTIONS)
    return Concept.from_texts(texts, labels, values=values, domain="circle", name="emotions")


def seasons() -> Concept:
    """The four seasons of a northern year, on a circle, with 48 model-written sentences for each.

    Returns:
        A concept of texts whose values are spring, summer, autumn and winter.

    Example:
        >>> year = ms.fit(model, ms.concepts.seasons())
    """
    texts, labels = _labelled(_SEASONS)
    values = list(_SEASONS)
    return Concept.from_texts(texts, labels, values, "circle", name="seasons", topical=True)


def _labelled(blocks: dict[str, str]) -> tuple[list[str], list[str]]:
    """Each line of each block, and beside it the name of its block."""
    texts, labels = [], []
    for label, block in blocks.items():
        for line in block.strip().splitlines():
            texts.append(line.strip())
            labels.append(label)
    return texts, labels


_SENTIMENT = {
    "1": """
        The soup was disgusting, and the waiter was rude about it.
        This novel is a worthless, insulting waste of paper.
        The headphones broke on the first day, and they sounded awful anyway.
        It was the worst concert I have ever had to sit through.
        The app is useless garbage that crashes every time.
        Our plumber did a terrible job and ruined the floor.
        I hate this jacket, which is ugly, cheap and badly made.
        The course was a complete disaster from start to finish.
        What a stupid, boring, broken mess of a game.
        The coffee tasted foul, and the cups were filthy.
        Their delivery service is an absolute disgrace.
        The play was so dreadful that we left in disgust.
        This mattress is horrible, and buying it was a huge mistake.
        The dentist was careless, nasty and plainly incompetent.
        I would never recommend this pathetic excuse for a camera.
        The museum was a miserable, overpriced rip-off.
        Every song on the album is unbearable.
        The gym is dirty and dangerous, and nobody there cares.
        My haircut looks appalling, and they refused to fix it.
        The flight was a nightmare in every possible way.
    """,
    "2": """
        The soup was rather bland, and the waiter was slow.
        This novel drags, and the ending does not really work.
        The headphones feel flimsy, and the sound is a bit thin.
        It was a disappointing concert with only one good song.
        The app is clumsy and freezes more often than it should.
        Our plumber came late and left the job half finished.
        I am not keen on this jacket, which does not fit well.
        The course was too shallow to be of much use.
        The game gets repetitive and dull after an hour.
        The coffee was weak and not quite hot enough.
        Their delivery service is less reliable than it used to be.
        The play was too long, and most of the jokes fell flat.
        This mattress is not as comfortable as I had hoped.
        The dentist seemed rushed and did not explain much.
        I would probably not buy this camera again.
        The museum was a little tired and hardly worth the price.
        Most of the songs on the album are forgettable.
        The gym is cramped, and several machines do not work.
        My haircut is uneven and not what I asked for.
        The flight was delayed, and the seats were uncomfortable.
    """,
    "3": """
        The soup was all right, and the service was about average.
        This novel has some good chapters and some slow ones.
        The headphones are adequate for the price, no more and no less.
        It was an ordinary concert, neither good nor bad.
        The app does the basics, though not much else.
        Our plumber took a while, but the tap works now.
        I have mixed feelings about this jacket, which is warm but plain.
        The course covered roughly what I expected it to.
        The game is okay for passing an hour or so.
        The coffee was the same as you get anywhere else.
        Their delivery service is sometimes early and sometimes late.
        The play had its moments, although it was uneven.
        This mattress is acceptable, if nothing special.
        The dentist did a routine check in the usual time.
        I might or might not buy this camera again.
        The museum was fine for a short visit, I suppose.
        About half of the songs on the album are decent.
        The gym has the standard equipment at a standard price.
        My haircut looks more or less like the last one.
        The flight was uneventful, and the seats were passable.
    """,
    "4": """
        The soup was tasty, and the waiter was friendly.
        This novel is an enjoyable read with likeable characters.
        The headphones are well made, and they sound good.
        It was a fun concert, and the band played well.
        The app is handy and quite easy to use.
        Our plumber came on time and did a neat job.
        I like this jacket, which is warm and fits nicely.
        The course was useful, and I learned a good deal.
        The game is clever and keeps you interested.
        The coffee was fresh and pleasantly smooth.
        Their delivery service is quick and dependable.
        The play was entertaining, with a strong cast.
        This mattress is comfortable and good value.
        The dentist was gentle and explained things clearly.
        I would gladly buy this camera again.
        The museum was interesting and well worth a visit.
        Most of the songs on the album are really good.
        The gym is clean, and the staff are helpful.
        My haircut looks nice, and I am pleased with it.
        The flight was smooth, and the crew were kind.
    """,
    "5": """
        The soup was absolutely delicious, and the waiter was wonderful.
        This novel is a beautiful, unforgettable masterpiece.
        The headphones are superb, and they sound incredible.
        It was the best concert I have ever been lucky enough to see.
        The app is brilliant and a real joy to use.
        Our plumber did an outstanding job, and we are thrilled.
        I love this jacket, which is gorgeous and fits perfectly.
        The course was inspiring and excellent from start to finish.
        What a stunning, thrilling, magical triumph of a game.
        The coffee tasted heavenly, the finest I have ever had.
        Their delivery service is simply fantastic.
        The play was so magnificent that we all stood and cheered.
        This mattress is amazing, and buying it was my best decision.
        The dentist was exceptionally kind, skilful and caring.
        I wholeheartedly recommend this marvellous camera to everyone.
        The museum was a breathtaking, glorious delight.
        Every song on the album is perfect.
        The gym is spotless and terrific, and everyone there is lovely.
        My haircut looks fabulous, and I could not be happier.
        The flight was a dream in every possible way.
    """,
}

_EMOTIONS = {
    "joyful": """
        I am so happy that I cannot stop smiling.
        She laughed with delight and hugged everyone in the room.
        We cheered and danced, full of joy at the wonderful news.
        He grinned from ear to ear, thrilled and proud.
        It was the happiest day of my life, and I loved every minute.
        The letter made me so glad that I sang all the way home.
        My heart is bursting with happiness and gratitude.
        The children giggled and clapped, having the best fun ever.
        What a wonderful, cheerful, glorious morning this is!
        They celebrated together, beaming with pleasure.
        I feel fantastic, lucky and full of love for everyone.
        Her eyes sparkled with joy when she heard his voice.
        The whole family was overjoyed, and the house rang with laughter.
        Thank you so much, this makes me incredibly happy!
        He came home from work jubilant, whistling a merry tune.
        We had such a great time that our cheeks ached from laughing.
        The crowd was elated, singing and smiling in the street.
        I am delighted with the result and excited to celebrate.
        My friend called, and we were both giddy with glee.
        Everything about this place makes me cheerful and glad.
        She read the message and jumped for joy.
        The dinner was a happy one, full of jokes and good cheer.
        I woke up feeling joyful and eager to enjoy the day.
        Seeing them again was a pure, lovely delight.
    """,
    "surprised": """
        I am so surprised that I can hardly believe it.
        She gasped in astonishment and stared at everyone in the room.
        We were stunned by the sudden, unexpected news.
        His jaw dropped, and he blinked in amazement.
        It was the biggest surprise of my life, and I never saw it coming.
        The letter was so unexpected that I had to read it twice.
        My mind is reeling, because who would ever have guessed?
        The children stared wide-eyed, utterly astonished.
        What a strange, startling, unbelievable turn of events!
        They looked at each other, speechless with surprise.
        I feel amazed, baffled and completely taken aback.
        Her eyebrows shot up in disbelief when she heard his voice.
        The whole family was astounded, for nobody had expected it.
        Wait, really, how on earth did that happen?
        He came home from work and, to his great surprise, there it was.
        We were so amazed that we just stood there with our mouths open.
        The crowd was dumbfounded by the shocking twist.
        I am astonished by the result, which nobody predicted.
        My friend called out of the blue, and I was flabbergasted.
        Everything about this place is surprisingly different from what I expected.
        She read the message and did a double take.
        The dinner ended with a revelation that stunned us all.
        I woke up and could not believe my eyes.
        Seeing them there was a total shock, and I had no idea.
    """,
    "afraid": """
        I am so scared that I cannot stop shaking.
        She trembled with fear and hid from everyone in the room.
        We were terrified by the warning that danger was near.
        His heart pounded, and he froze in terror.
        It was the most frightening night of my life, and I feared I would die.
        The letter made me so anxious that I locked every door.
        My stomach is knotted with dread and panic.
        The children huddled together, too frightened to move.
        What if something terrible is out there, waiting for us?
        They backed away, pale and shivering with fright.
        I feel nervous, unsafe and afraid of what will happen.
        Her eyes filled with horror when she heard the footsteps.
        The whole family was petrified, and nobody dared to breathe.
        Please help me, I am frightened and I cannot get out!
        He ran home from work in a panic, sure that he was being followed.
        We were so afraid that we hid in the dark until morning.
        The crowd fled in terror, fearing for their lives.
        I am dreading the result and sick with worry.
        My friend called in a shaky whisper, scared to death.
        Everything about this place is creepy and makes me fearful.
        She read the threat and broke into a cold sweat.
        The dinner was tense, for we all feared what was coming.
        I woke up from a nightmare, terrified and gasping for air.
        Seeing that shadow again filled me with fear.
    """,
    "angry": """
        I am so angry that I want to smash something.
        She shouted in fury and cursed everyone in the room.
        We were outraged by their disgraceful lies.
        He clenched his fists, red with rage.
        It was the most infuriating insult of my life, and I will not forgive it.
        The letter made me so mad that I ripped it to pieces.
        My blood is boiling with anger and hatred.
        The children yelled and kicked in a furious tantrum.
        What a stupid, selfish, outrageous thing to do!
        They argued bitterly, snarling insults at each other.
        I feel furious, cheated and fed up with these idiots.
        Her eyes blazed with anger when she heard his excuses.
        The whole family was livid, and they demanded an apology.
        How dare you, shut up and get out of my sight!
        He stormed home from work and slammed the door in a rage.
        We were so annoyed that we yelled at the manager.
        The crowd was enraged, hurling abuse in the street.
        I am furious about the result, which is a damn disgrace.
        My friend called, and I angrily told him off for betraying me.
        Everything about this place irritates me, and I hate it.
        She read the message and swore, seething with resentment.
        The dinner turned into an angry, hostile shouting match.
        I woke up in a foul temper and snapped at everybody.
        Seeing those liars again made me absolutely furious.
    """,
    "sad": """
        I am so sad that I cannot stop crying.
        She wept with grief, lonely even in a full room.
        We were heartbroken by the news of their loss.
        He hung his head, and tears ran down his face.
        It was the saddest day of my life, and I still miss her.
        The letter made me so unhappy that I sobbed all the way home.
        My heart is heavy with sorrow and regret.
        The children cried, missing the friend they had lost.
        What a bleak, lonely, sorrowful morning this is.
        They mourned together, broken by grief.
        I feel empty, hopeless and deeply depressed.
        Her eyes filled with tears when she remembered his voice.
        The whole family was grieving, and the house felt empty.
        I am so sorry, I miss you and wish you were still here.
        He came home from work dejected, with nobody to talk to.
        We were so miserable that we cried as we said goodbye.
        The crowd stood in mourning, weeping in the street.
        I am saddened by the result and have lost all hope.
        My friend called in tears, and we shared our sadness.
        Everything about this place reminds me, sadly, of what is gone.
        She read the message and sank into despair.
        The dinner was a gloomy one, with his chair left empty.
        I woke up feeling sad and alone, aching with loss.
        Seeing the old photographs again broke my heart.
    """,
    "calm": """
        I am so relaxed that I could drift off to sleep.
        She breathed slowly, at peace in the quiet room.
        We took the news calmly and rested a while.
        He leaned back, serene and perfectly at ease.
        It was the most peaceful day of my life, slow and gentle.
        The letter soothed me, and I strolled quietly home.
        My mind is still, clear and tranquil.
        The children dozed softly, settled and content.
        What a quiet, mild, restful morning this is.
        They sat together in an easy, comfortable silence.
        I feel calm, steady and in no hurry at all.
        Her eyes closed peacefully at the sound of his soft voice.
        The whole family was resting, and the house was still.
        Take your time, breathe gently and let yourself relax.
        He came home from work and unwound with a quiet cup of tea.
        We were so relaxed that we lay listening to the gentle breeze.
        The crowd was hushed and placid, ambling along the street.
        I am at peace with the result and quite untroubled.
        My friend called, and we talked in a slow, soothing way.
        Everything about this place is tranquil and calms me down.
        She read for a while, composed and unhurried.
        The dinner was a leisurely one, quiet and mellow.
        I woke up rested and lay calmly in the soft light.
        Seeing the still water again filled me with serenity.
    """,
}

_SEASONS = {
    "spring": """
        The first blossoms of spring are opening on the cherry trees.
        We walked among tulips and daffodils on a mild April morning.
        New lambs were born, and the fields turned fresh and green.
        I love spring, when the buds swell and everything starts to grow.
        The birds are back, singing and building their nests.
        She planted seeds in the garden after a soft spring shower.
        At Easter the children hunted for eggs among the flowers.
        The air smells of lilac, rain and new shoots.
        In May the orchard is in full bloom and humming with bees.
        He opened the windows and began the spring cleaning.
        The town held its spring flower festival under pink petals.
        Tender green leaves are sprouting on every branch.
        They wore light raincoats for the April showers.
        By late March the crocuses were blooming along the path.
        The market sells seedlings, asparagus and bunches of tulips.
        Ducklings hatched by the pond, which was full of tadpoles.
        Our street is bright with magnolia blossom this spring.
        The days are growing longer, and the earth is waking up.
        It was springtime, and bluebells covered the woods.
        My nose itches from the pollen of all the budding trees.
        The farmer is sowing his fields now that spring has come.
        We ate the first spring greens beside a vase of daffodils.
        A robin sang in the blossoming hedge at dawn.
        The hills are covered in young grass and spring wildflowers.
        Everything was fresh and green, with blossom on every tree.
        It was a mild spring day, full of flowers and birdsong.
        The weather is gentle, with light April rain and warm breezes.
        The lawn was dotted with daisies, primroses and violets.
        Outside, the spring flowers were just starting to bloom.
        The walk home was lovely, past blooming gardens and budding hedges.
        There were butterflies, bees and fresh petals everywhere.
        The wedding was in the spring, under the cherry blossoms.
        It felt like the first real day of spring.
        The village was decorated with flowers for Easter Sunday.
        The valley is green and full of blooming fruit trees.
        I came in early spring, just as the tulips opened.
        The yard was full of chicks, bunnies and new flowers.
        The road was lined with blossoming almond trees.
        The city looks its best in spring, when the gardens bloom.
        We spent April planting flowers and watching them sprout.
        The view was all pink blossom and fresh green meadows.
        The season opens in March, with the first buds and bulbs.
        School broke up for spring break, and the lilacs were out.
        The campus was fragrant with hyacinths and spring rain.
        Every window box is bursting with spring blooms.
        It was the middle of May, and the meadows were in flower.
        The swallows have returned, and the roses are in bud.
        The morning was soft and dewy, and smelled of blossom.
    """,
    "summer": """
        The hot summer sun is blazing down on the palm trees.
        We walked along the beach on a scorching July afternoon.
        The heat wave went on, and the fields baked in the sun.
        I love summer, when we swim in the sea all day.
        The cicadas are buzzing in the sweltering heat.
        She sunbathed by the pool with a glass of iced lemonade.
        In the summer holidays the children built sandcastles.
        The air smells of sunscreen, barbecue and hot sand.
        In August the lake is warm and crowded with swimmers.
        He turned on the fan and wiped the sweat from his face.
        The town held its summer beach party under a burning sky.
        Ice cream is melting in every hand in this heat.
        They wore shorts, sandals and sunglasses for the hot weather.
        By late June it was ninety degrees in the shade.
        The market sells watermelon, swimsuits and cold drinks.
        Boys dived into the river to cool off from the midday sun.
        Our street is hot, dusty and humid this summer.
        The days are long and sunny, and the nights are too hot for sleep.
        It was midsummer, and surfers filled the warm waves.
        My shoulders are sunburned from a day at the seaside.
        The farmer is sweating in the drought now that summer has come.
        We ate popsicles on the sand during our summer vacation.
        A lifeguard sat under a parasol in the glaring sunshine.
        The coast is covered in beach towels and tanned summer tourists.
        Everything was hot and dry, with sun on every wall.
        It was a hot summer day, full of sunshine and swimming.
        The weather is sweltering, with fierce July heat and no breeze.
        The lawn was scorched by weeks of heat and sun.
        Outside, the summer sun was beating down on the sand.
        The walk home was sweaty, past crowded pools and sunny beaches.
        There were mosquitoes, sunbathers and ice cream trucks everywhere.
        The wedding was in the summer, on a tropical beach.
        It felt like the hottest day of the summer.
        The village was packed with tourists for the Fourth of July.
        The valley is hot and shimmering in the August sun.
        I came in high summer, just as the heat peaked.
        The yard was full of sprinklers, deck chairs and paddling pools.
        The road was melting in the hundred-degree heat.
        The city is an oven in summer, when everyone heads to the beach.
        We spent July swimming, surfing and lying in the sun.
        The view was all blue sea and hot white sand.
        The season opens in June, with the first beach days and barbecues.
        School broke up for the summer, and the pool was open.
        The campus was humid, sticky and baking in the summer heat.
        Every air conditioner is roaring against the heat.
        It was the middle of August, and the beaches were packed.
        The heat has returned, and the sea is warm as a bath.
        The morning was already hot and sunny, and smelled of sunscreen.
    """,
    "autumn": """
        The red leaves of autumn are falling from the maple trees.
        We walked through rustling leaves on a crisp October morning.
        The harvest was gathered, and the fields turned brown and gold.
        I love autumn, when the foliage turns orange and yellow.
        The squirrels are gathering acorns among the fallen leaves.
        She raked the leaves in the garden on a misty autumn day.
        At Halloween the children carved pumpkins on the porch.
        The air smells of cider, bonfires and damp leaves.
        In September the orchard is heavy with ripe apples.
        He baked a pumpkin pie for Thanksgiving.
        The town held its fall harvest festival under amber oaks.
        Withered golden leaves are dropping from every branch.
        They wore wool sweaters for the blustery fall weather.
        By early November dead leaves lay thick along the path.
        The market sells squash, chestnuts and baskets of apples.
        Mushrooms grew by the pond, which was full of yellow leaves.
        Our street is russet and copper with foliage this autumn.
        The days are growing shorter, and the leaves are changing color.
        It was autumn, and crimson leaves covered the woods.
        My boots crunch on acorns and dry October leaves.
        The farmer is harvesting his corn now that autumn has come.
        We drank spiced cider after picking apples in the fall.
        A scarecrow stood in the foggy pumpkin patch at dusk.
        The hills are covered in the rust and gold of fall foliage.
        Everything was red and gold, with leaves falling from every tree.
        It was a crisp autumn day, full of falling leaves and wood smoke.
        The weather is cool, with October mist and gusts of leaves.
        The lawn was littered with brown leaves, acorns and pine cones.
        Outside, the autumn leaves were just starting to fall.
        The walk home was golden, past pumpkins and piles of leaves.
        There were pumpkins, hay bales and orange leaves everywhere.
        The wedding was in the fall, under the red maples.
        It felt like the first real day of autumn.
        The village was decorated with pumpkins for Halloween.
        The valley is orange and brown at harvest time.
        I came in late autumn, just as the last leaves fell.
        The yard was full of gourds, corn stalks and raked leaves.
        The road was lined with yellow birches shedding their leaves.
        The city looks its best in the fall, when the leaves turn.
        We spent October picking apples and carving pumpkins.
        The view was all autumn colors and harvested fields.
        The season opens in September, with the grape and apple harvest.
        School closed for Thanksgiving, and the trees were turning bare.
        The campus was carpeted with rusty autumn leaves.
        Every doorstep is heaped with pumpkins and fall leaves.
        It was the middle of October, and the forest was red and orange.
        The geese have flown south, and the oaks are turning brown.
        The morning was crisp and misty, and smelled of fallen leaves.
    """,
    "winter": """
        The heavy snow of winter is piling up on the pine trees.
        We walked across the ice on a freezing January morning.
        The blizzard went on, and the fields lay frozen and white.
        I love winter, when we ski in the snow all day.
        The deer are shivering in the bitter cold and deep snow.
        She shoveled snow from the garden path on an icy winter day.
        At Christmas the children built a snowman and went sledding.
        The air is so cold that it stings with frost.
        In February the lake is frozen solid and crowded with skaters.
        He lit the stove and warmed his numb, frozen hands.
        The town held its winter carnival under swirling snowflakes.
        Long icicles are hanging from every branch.
        They wore thick coats, scarves and mittens against the cold.
        By late December it was ten degrees below zero.
        The market sells sleds, snow boots and Christmas trees.
        Boys threw snowballs by the river, which was covered in ice.
        Our street is icy and buried in snowdrifts this winter.
        The days are short and dark, and the nights are freezing cold.
        It was midwinter, and a snowstorm howled through the woods.
        My toes are frostbitten from a day in the snow.
        The farmer is snowed in now that winter has come.
        We drank hot cocoa by the fireplace on a cold winter night.
        A snowplow crawled along the frozen road in the sleet.
        The mountains are covered in ice and deep winter snow.
        Everything was cold and white, with snow on every roof.
        It was a freezing winter day, full of snow and ice.
        The weather is bitterly cold, with January frost and icy winds.
        The lawn was hidden under three feet of snow.
        Outside, the winter snow was just starting to settle.
        The walk home was freezing, past icy ponds and snowy hedges.
        There were snowmen, skiers and sheets of ice everywhere.
        The wedding was in the winter, at a snowy ski lodge.
        It felt like the coldest day of the winter.
        The village was decorated with lights for a white Christmas.
        The valley is frozen and silent under the snow.
        I came in deep winter, just as the blizzard hit.
        The yard was full of sleds, skis and frozen puddles.
        The road was closed by snow and black ice.
        The city is freezing in winter, when the snow piles up.
        We spent January skiing, skating and shoveling snow.
        The view was all white snow and frozen lakes.
        The season opens in December, with the first snow and ice.
        School closed for a snow day, and the pipes were frozen.
        The campus was cold, dark and covered in winter frost.
        Every window is frosted over with ice.
        It was the middle of February, and the snow was knee deep.
        The cold has returned, and the river is frozen over.
        The morning was icy and dark, and smelled of snow.
    """,
}
