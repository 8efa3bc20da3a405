"""Looking at a trained network: reports, pictures, filters and neighbours."""
