"""From the API's JSON to right-sizing's values."""
