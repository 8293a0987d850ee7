"""The model that needs no key: llama.cpp and open weights, set up on first use. Start at `model.py`."""
