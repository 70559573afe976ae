"""`audit` and `review`: finding what is wrong with the data, and labelling it."""
