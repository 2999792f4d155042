#!/bin/bash
# Makes the pictures of docs/gallery.md in docs/images, by running the commands printed there.
# `./run gallery` installs what it needs, and runs it. The reports are kept in out/gallery.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
mkdir -p out/gallery docs/images
cd out/gallery

# Status 3 means that the report was written but not everything in it converged.
lossland() { "$root/build/lossland" "$@" || [ $? = 3 ]; }

rm -f ./*.png
eval "$(sed -n 's/^    \(lossland .*\)/\1/p' "$root/docs/gallery.md")"
for picture in *.png; do pngquant --nofs --force --output "$root/docs/images/$picture" 64 "$picture"; done
