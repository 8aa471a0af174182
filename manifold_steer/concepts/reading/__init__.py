"""Reading a concept from the user's file. docs/concepts.md describes the format.

`formats` turns each file format into rows, under the keys that `schema` allows. `labels` decides
what the values mean and what order they have, `per_value` finds their coordinates, and `contents`
puts it all together. A ValueError raised here has a message that is meant to follow
"Cannot read the file: ".
"""
