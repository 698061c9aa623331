"""NetCDF files, and whatever else xarray opens as groups of labelled variables."""

from typing import Any

from jaxcpd.data.dataset import unnamed
from jaxcpd.io.coordinates import with_labels
from jaxcpd.io.request import Refusal, Request, check_backed, choose


def read_netcdf(request: Request) -> Any:
    with request.path.open("rb") as file:
        magic = file.read(4)
    if magic == b"CDF\x05":
        raise Refusal("It is in the CDF-5 format. Convert it with `nccopy -k nc4`.")
    if magic.startswith(b"CDF"):
        return read_labelled(request.path, request, engine="scipy")
    import h5py

    with h5py.File(request.path, "r") as root:
        check_vectors(arrays := hdf5_arrays(root), request)
        for name, array in arrays.items():
            if (request.variable or name).lstrip("/") == name:
                check_filters(name, array)
    return read_labelled(request.path, request, engine="h5netcdf", phony_dims="sort")


def hdf5_arrays(file: Any) -> dict[str, Any]:
    """Every array in a file, by its path, and each that a link to another file names."""
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink) and file.get(name) is None:
            raise Refusal(f"{name!r} is a link to {link.filename!r}, which cannot be opened.")
    nodes = {
        name: file[name] for name, link in links.items() if not isinstance(link, h5py.SoftLink)
    }
    return {name: node for name, node in nodes.items() if getattr(node, "shape", None)}


def check_filters(name: str, array: Any) -> None:
    import h5py

    plist = array.id.get_create_plist()
    for code, _, _, words in map(plist.get_filter, range(plist.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise Refusal(
                f"{name!r} needs the HDF5 filter {code} ({words.decode(errors='replace')}). "
                "Install hdf5plugin and import it first, or save the array with gzip."
            )


def check_vectors(arrays: dict[str, Any], request: Request) -> None:
    """xarray loads labels as it opens a file, so their size must be checked before that."""
    for name, array in arrays.items():
        if len(array.shape) == 1:
            check_backed(name, array.shape, request.path)


def read_labelled(source: Any, request: Request, **options: Any) -> Any:
    """One variable, or a Dataset of all that have two or more modes if they share a group."""
    import xarray as xr

    options |= {"cache": False, "chunks": None, "decode_times": False, "decode_timedelta": False}
    options["mask_and_scale"] = False
    if options["engine"] == "scipy":
        groups = {"/": xr.open_dataset(source, **options)}
    else:
        groups = xr.open_groups(source, **options)
    arrays = {
        f"{path}/{name}".lstrip("/"): _inherit(array, path, groups)
        for path, group in groups.items()
        for name, array in _measured(group).items()
    }
    names = [name for name, array in arrays.items() if array.ndim >= 2]
    together = len(names) > 1 and len({name.rpartition("/")[0] for name in names}) == 1
    if not together or request.variable is not None or request.modes is not None:
        shapes = {name: array.shape for name, array in arrays.items()}
        names = [choose(shapes, request.variable and request.variable.lstrip("/"))]
    for name in names:
        check_backed(name, arrays[name].shape, request.path)
        arrays[name] = _decoded(arrays[name], options["engine"] == "zarr")
    if len(names) > 1:
        return xr.Dataset({arrays[name].name: with_labels(arrays[name]) for name in names})
    array = with_labels(arrays[names[0]])
    made_up = {d: unnamed(k) for k, d in enumerate(array.dims) if d.startswith("phony_dim_")}
    return renamed(array, made_up)


def _decoded(array: Any, zarr: bool) -> Any:
    """Zarr 2 has one field for the fill value and for chunks of zeros that it does not store."""
    import xarray as xr

    from jaxcpd.io.packing import netcdf_fill, unpacked

    attrs = {k: v for k, v in array.attrs.items() if not (zarr and k == "_FillValue" and v == 0)}
    coords = xr.Dataset(coords=array.coords).copy()
    for labels in coords.variables.values():
        if zarr and labels.attrs.get("_FillValue") == 0:
            del labels.attrs["_FillValue"]
    coords = xr.decode_cf(coords, decode_times=False, decode_timedelta=False)
    fill = array.encoding.get("fill_value") if zarr else netcdf_fill(array)
    return unpacked(array, attrs, fill).assign_coords(coords.coords)


def renamed(array: Any, names: dict[str, str]) -> Any:
    """An array with new names for its dims, in its storage chunks too."""
    names = {old: new for old, new in names.items() if old != new}
    clashing = [name for name in names.values() if name in array.coords and name not in array.dims]
    chunks = array.encoding.get("preferred_chunks")
    array = array.drop_vars(clashing).rename(names) if names else array
    if chunks:
        array.encoding = {"preferred_chunks": {names.get(d, d): n for d, n in chunks.items()}}
    return array


def _measured(group: Any) -> dict[str, Any]:
    """The variables that hold numbers, apart from the cell boundaries of coordinates."""
    bounds = {variable.attrs.get("bounds") for variable in group.variables.values()}
    return {k: v for k, v in group.data_vars.items() if v.dtype.kind in "biufc" and k not in bounds}


def _inherit(array: Any, path: str, groups: dict[str, Any]) -> Any:
    """An array with the labels that the groups above it give to its dims."""
    while path.strip("/"):
        path = path.rpartition("/")[0] or "/"
        above = groups[path]
        for dim, length in array.sizes.items():
            if dim not in array.coords and dim in above.coords and above.sizes[dim] == length:
                array = array.assign_coords({dim: above[dim].variable})
    return array
