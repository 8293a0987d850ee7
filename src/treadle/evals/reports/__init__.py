"""The forms in which results are shown: text, HTML and JUnit XML. `phrases.py` has the words that they share."""
