defaults:
  - shared/hydra
  - data: root
  - _self_

output: ???
short_side: 352
format: jpeg
quality: 90
shrink_val: false

hydra:
  help:
    header: |
      Copy a data set into a few large files that load several times faster. Give the result to any
      command as data.root. The same command continues an interrupted pack.

        trainer pack data.root=photos/ output=packed/

      data         root (the data set at data.root), demo or imagenette; data.* as for train
      output       the folder to write
      short_side   larger training images shrink to this many pixels (352)
      format       jpeg, or raw pixels: faster to load and about nine times the size
      quality      of the JPEG encoding (90)
      shrink_val   true shrinks validation images too, which can change scores
      json         true prints the result as JSON
