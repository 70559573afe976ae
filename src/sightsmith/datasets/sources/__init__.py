"""The readers of each form of data: folders, tables, shards and pictures in memory.

Every reader gives its pictures the interface of `base.Pictures`, so that the rest of the project can use any of them.
"""
