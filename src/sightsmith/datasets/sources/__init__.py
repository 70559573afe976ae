"""The readers of each form of data: folders, tables, shards and pictures in memory.

Every reader gives its pictures the interface of `pictures.Pictures`, so that the rest of the project can use any of
them. `dispatch` chooses the reader for the data that a command is given, and says how to add one.
"""
