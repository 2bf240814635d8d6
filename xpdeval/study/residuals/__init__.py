"""Each term's values on the data, pointwise or in weak form, and the residuals made of them."""
