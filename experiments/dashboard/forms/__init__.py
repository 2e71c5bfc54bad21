"""Forms turn what people type into the same plain values that the API takes."""
