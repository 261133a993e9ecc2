"""From prompts to pairs: models write candidates, and a judge or people choose among them."""
