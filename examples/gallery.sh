#!/bin/bash
# Makes the manual's pictures in docs/images.
# `./run gallery` installs what it needs, and runs it. The reports are kept in out/gallery.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
mkdir -p out/gallery docs/images
cd out/gallery

# Status 3 means that the report was written but not everything in it converged.
lossland() { "$root/build/lossland" "$@" || [ $? = 3 ]; }

rm -f ./*.png
lossland train lenet --data fashion-mnist --epochs 6 --track 150 --track-samples 256 --checkpoints steps -o lenet.h5
lossland slice lenet.h5 --data fashion-mnist --samples 1000 --x 41 --y 41 -o slice.h5
lossland plot slice.h5 --figure slice --figure surface -o landscape.png

lossland slice lenet.h5 --data fashion-mnist --samples 500 --directions eigen --x 21 --y 21 -o eigen.h5
lossland plot eigen.h5 --figure quadratic -o quadratic.png

lossland spectrum lenet.h5 --data fashion-mnist --samples 500 --density-probes 4 --layer-products 60 --no-sampling-error -o spectrum.h5
lossland plot spectrum.h5 --figure density --figure layers -o spectrum.png

lossland train lenet --data fashion-mnist --epochs 6 --seed 1 -o other.h5
lossland analyze lenet.h5 --to other.h5 --data fashion-mnist --plan connect:steps=3000,samples=10000 -o basins.h5
lossland plot basins.h5 --figure barrier --figure curve -o basins.png

lossland plot lenet.h5 --figure track -o track.png

lossland slice --directions pca --trajectory steps --data fashion-mnist --samples 500 --x 25 --y 25 -o pca.h5
lossland plot pca.h5 --figure slice -o trajectory.png

lossland dimension --function group-sums -o dimension.h5
lossland plot dimension.h5 -o dimension.png

lossland optimize --function himmelblau --at 0,0 --optimizer gd,momentum,adam:lr=0.05,newton --steps 200 -o race.h5
lossland plot race.h5 --figure paths -o paths.png

lossland classify --function himmelblau --survey 200 -o survey.h5
lossland plot survey.h5 -o survey.png

for picture in *.png; do pngquant --nofs --force --output "$root/docs/images/$picture" 64 "$picture"; done
