"""The form "compiled". Read `step`; `draws` and `lanes` serve it. `gpu` is the same on a GPU."""
