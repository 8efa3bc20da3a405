# Selects best/<model>.yaml.
