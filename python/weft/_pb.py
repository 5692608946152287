"""The messages of inference.proto, made from its descriptors. The build writes their stub."""

from importlib import resources

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_compiled = (resources.files("weft") / "v1/inference.binpb").read_bytes()
# A pool of our own cannot clash with another version of the file that the program has loaded.
_pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_compiled).file:
    _pool.Add(_file)

DESCRIPTOR = _pool.FindFileByName("weft/v1/inference.proto")
for _name, _message in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = message_factory.GetMessageClass(_message)
for _enum in DESCRIPTOR.enum_types_by_name.values():
    globals().update({value.name: value.number for value in _enum.values})
