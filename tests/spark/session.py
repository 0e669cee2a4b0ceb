"""Runs in Spark's own environment: runs each piece of Python that it is sent, and answers with its `rows` or error."""

import os
import pickle
import sys

names = {}
with os.fdopen(int(sys.argv[1]), "wb") as answers:
    while sys.stdin.buffer.peek():
        try:
            exec(pickle.load(sys.stdin.buffer), names)
            answer = [tuple(row.asDict(recursive=True).values()) for row in names.pop("rows", ())]
        except Exception as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()
if "spark" in names:
    names["spark"].stop()
