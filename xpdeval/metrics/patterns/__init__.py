"""Statistics of frames that outlive pointwise agreement: spectra, histograms and order."""
