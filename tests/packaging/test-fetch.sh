#!/usr/bin/env bash
# FetchContent builds the library alone, on a machine that lacks what the programs need.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
need git

# A repository of its own, so that what is tested is the working tree and not the last commit.
git init --quiet --initial-branch main colld
cp -r "$root"/{CMakeLists.txt,protocol,ipc,libclient,daemon,packaging} colld
git -C colld add .
git -C colld -c user.name=test -c user.email=test@localhost commit --quiet -m Test

mkdir only-jansson
cp "$(pkg-config --variable pcfiledir jansson)/jansson.pc" only-jansson
write_readme_program
PKG_CONFIG_PATH="" PKG_CONFIG_LIBDIR=$scratch/only-jansson build_consumer -DCOLLD_URL="file://$scratch/colld"
[[ ! -e consumer/_deps/colld-build/bin/colld && ! -e consumer/_deps/colld-build/bin/collctl ]]

serve "$bin/colld" "$COLLD_SOCKET"
check_sum consumer/sum
