# Selects paper/<model>.yaml.
