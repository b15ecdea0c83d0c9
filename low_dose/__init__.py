"""The noise of low-dose scans, in HU: simulated, and estimated from a scan or a phantom."""
