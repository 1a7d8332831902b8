"""Decide whether a clip shows none of the classes. It works beside any head, and needs no example of "none".

`vectors.py` describes a clip, `statistics.py` compares it with the examples, and `rule.py` weighs the result.
"""
