"""The reader of printed and typed tensors. Text is matched, never evaluated.

It has one rule: every number in the text is either a value or is accounted for, as a shape, an index, a label or a
time. If one is not, the text is refused, and its line is quoted. In

    shape: 2 3
    12:00:01 conv1 row 0: 1.5 2 3
    12:00:02 conv1 row 1: 4.5 5 6

the first line is a shape, which must fit the values. Then come a time, a label, and an index, which must count up.
A further line `took 12 ms` would be refused. Where a number could be either a value or something else, the reading is
`doubtful`, and holds only if the count of values is confirmed from elsewhere.

`page` blanks comments, prompts and times, and `stated` takes out shapes and types. What is left is read by `nested` if
it is in brackets, with `surroundings` for the text around them, and else by `table`, with `labels` for the text before
each row. Both hand their values to `numerals`, from which `digits` tells how finely they were printed.
"""
