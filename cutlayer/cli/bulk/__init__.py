"""`cutlayer predict --out`: any number of samples, into a CSV file that has a line for each.

`run` holds the steps together. `lines` reads the input, `answers` asks the server, `columns` words the results, and
`results_file` writes them so that a run can go on after any interruption.
"""
