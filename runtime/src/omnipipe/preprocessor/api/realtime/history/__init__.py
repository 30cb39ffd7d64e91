"""What has been said and shown in a call, and how much of it the model still reads."""
