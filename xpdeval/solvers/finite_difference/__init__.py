"""The method of lines, by finite differences of high order.

Arrays have the shape (time, member, copy, *space), and times the shape (time,). The second copy is
the companion, which has differences of lower order. All members and copies advance together.
"""
