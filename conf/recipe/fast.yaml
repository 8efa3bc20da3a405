# Selects fast/<model>.yaml.
