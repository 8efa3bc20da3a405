# Selects standard/<model>.yaml.
