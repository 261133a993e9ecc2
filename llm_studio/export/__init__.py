"""The adapter bundle, the merged model, the model card and the Hub."""
