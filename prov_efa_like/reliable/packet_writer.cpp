#include "prov_efa_like/reliable/packet_writer.hpp"

namespace netshm::net {

void PacketWriter::send_control(PacketHeader head, Bytes payload, const Route& route) {
  head.size = static_cast<uint16_t>(overhead() + payload.size());
  head.number = next_number_++;
  const std::array<iovec, 2> parts = {
      {{&head, sizeof head}, {const_cast<std::byte*>(payload.data()), payload.size()}}};
  const uint16_t end = payload.empty() ? 1 : 2;
  emit(route, {route.remote,
               head.path % device_state_.device.traits().paths,
               head.size,
               {parts.data(), end},
               {&end, 1}});
}

PacketWriter::Written PacketWriter::send_data(const PacketHeader& head, uint8_t last_flags,
                                              SendBuffer& buffer, Range bytes, size_t segment) {
  NETSHM_ASSERT(bytes.size() > 0 && bytes.size() <= segment * DeviceState::kMostDatagrams);
  DeviceState& room = device_state_;
  SendBuffer::Reader reader(buffer, bytes.begin);
  size_t datagrams = 0;
  size_t parts = 0;
  uint64_t position = bytes.begin;
  while (position < bytes.end && parts + 2 <= DeviceState::kMostParts) {
    PacketHeader& own = room.headers[datagrams] = head;
    own.number = next_number_++;
    own.offset += position;
    room.parts[parts++] = {&own, sizeof own};
    const uint64_t start = position;
    const uint64_t end = std::min<uint64_t>(start + segment, bytes.end);
    while (position < end && parts < DeviceState::kMostParts) {
      position += (room.parts[parts++] = reader.next(end - position)).iov_len;
    }
    own.size = static_cast<uint16_t>(overhead() + position - start);
    room.ends[datagrams++] = static_cast<uint16_t>(parts);
  }
  room.headers[datagrams - 1].flags |= last_flags;
  Burst burst{route_.remote, head.path, overhead() + segment, std::span(room.parts).first(parts),
              std::span(room.ends).first(datagrams)};
  if (room.device.traits().borrows && !cipher_) burst.loan = buffer.lend(room.device, position);
  return {emit(route_, burst), {room.headers.data(), datagrams}};
}

}  // namespace netshm::net
