#!/usr/bin/env bash
# An installed tree works after it has been moved.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

cmake --install "$build" --prefix "$scratch/first" >install.log
mv first moved
prefix=$scratch/moved
library=$(find "$prefix" -name libcollclient.so.0)
lib=${library%/*}

echo "Nothing refers to the checkout, the build tree or the first prefix."
for file in "$prefix"/bin/coll* "$library"; do
    readelf -d "$file" 2>/dev/null | grep PATH || true
done >paths
cat "$lib"/pkgconfig/* "$lib"/cmake/colld/* >>paths
refuses 1 "" grep -F -e "$root/" -e "$build/" -e "$scratch" paths

echo "No program of the build tree looks for libraries in the current directory."
readelf -d "$bin"/coll* | grep PATH >paths
refuses 1 "" grep -F -e '[:' -e '::' -e ':]' paths

echo "The library has a version and only public symbols, and the programs need no CUDA."
[[ $(readelf -d "$library") == *"soname: [libcollclient.so.0]"* ]]
nm -D --defined-only "$library" >symbols
refuses 1 "" grep -vE ' (coll_[a-z0-9_]+@@)?COLLCLIENT_0(@@COLLCLIENT_0)?$' symbols
ldd "$prefix"/bin/{colld,collctl} "$library" >needed
refuses 1 "" grep -E 'libcuda|libnccl|libmpi|not found' needed
if [[ -e $bin/colld-gpu ]]; then
    [[ $(ldd "$prefix/bin/colld-gpu" | grep libnccl) == *"=> /"* ]]
    [[ $(ldd "$prefix/bin/colld-gpu") != *colld-nccl* ]]
fi
[[ ! -e $build/lib/colld-nccl || -e $lib/colld-nccl/libnccl.so.2 ]]

serve "$prefix/bin/colld" "$COLLD_SOCKET"
"$prefix/bin/collctl" status >/dev/null
write_readme_program

echo "pkg-config builds a client, as C and as C++."
read -ra flags < <(PKG_CONFIG_PATH=$lib/pkgconfig pkg-config --cflags --libs collclient)
for compiler in "cc -std=c99" "c++ -std=c++11 -x c++"; do
    $compiler -Wall -Wextra -Wpedantic -Werror sum.c -o sum "${flags[@]}" -Wl,-rpath,"$lib"
    check_sum ./sum
done

echo "find_package builds a client."
build_consumer -DCMAKE_PREFIX_PATH="$prefix"
check_sum consumer/sum

echo "Bash completes commands, options and groups."
# shellcheck source=packaging/completion.sh
source "$prefix/share/bash-completion/completions/collctl"
completions() {
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    PATH=$prefix/bin:$PATH _colld "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[*]}"
}
[[ $(completions collctl --socket "$COLLD_SOCKET" stat) == status ]]
[[ $(completions collctl bench --ran) == --ranks ]]
[[ $(completions collctl group wor) == world ]]
[[ $(completions colld --ch) == --check ]]

if command -v scdoc >/dev/null; then
    echo "The manual has every command and option."
    for command in $(completions collctl ""); do
        grep -qF "\\fB$command\\f" "$prefix/share/man/man1/collctl.1" || die "no $command in collctl(1)"
    done
    for option in $(completions colld --); do
        [[ $option == --usage || $(tr -d "\\\\" <"$prefix/share/man/man1/colld.1") == *"$option"* ]]
    done
fi
