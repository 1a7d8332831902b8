"""The first thing to run on a GPU: are the results right, and how fast do they come?"""
