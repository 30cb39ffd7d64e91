"""`POST /v1/audio/transcriptions`: the model is asked to write down what it hears."""
