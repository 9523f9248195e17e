#include "ucx_config.hpp"

#include "error.hpp"

#include <cstdio>
#include <cstdlib>
#include <ranges>

namespace dlf::ucx {
namespace {

bool in_environment(const char *name) { return std::getenv(text("UCX_", name).c_str()) != nullptr; }

} // namespace

void check_setup(ucs_status_t status) {
  if (status != UCS_OK)
    throw Error(status == UCS_ERR_NO_MEMORY ? DLF_ERROR_OUT_OF_MEMORY : DLF_ERROR_UNAVAILABLE,
                text("UCX cannot start (UCX_LOG_LEVEL=info says why): ", ucs_status_string(status)), status);
}

UcxConfig::UcxConfig(bool loopback) {
  ucp_config_t *config = nullptr;
  check_setup(ucp_config_read(nullptr, nullptr, &config));
  config_.reset(config);
  choose_transports();
  // UCX accepts traffic on every network device that it may use.
  if (loopback)
    set("NET_DEVICES", "lo");
  // An endpoint that survives its peer's death may use shared memory only with these two settings, although shared
  // memory cannot report the death. The socket does, and a tensor counts only once its sender has written "sent" there.
  set_default("MM_ERROR_HANDLING", "y");
  set_default("CMA_MEMORY_INVALIDATE", "y");
  set("RNDV_SCHEME", "get_zcopy");
  // Only this format of address says how large a segment may be. Without it, a peer's larger ones overrun our buffers.
  set("ADDRESS_VERSION", "v2");
  // Keepalive traffic would count as progress, and hide a peer's silence.
  set_default("KEEPALIVE_INTERVAL", "inf");
  if (!uses_tcp_)
    return;
  // If the peer dies between a blocking connect and its first write, UCX 1.22 can return a broken endpoint.
  set("TCP_CONN_NB", "y");
  // On loopback with two cores, the default segments of 8 and 64 KiB reach 0.4 of this size's speed, and 256 KiB and
  // 1 MiB are also slower. UCX refuses a larger send size than receive size, so a user who sets one must set both.
  if (!in_environment("TCP_TX_SEG_SIZE") && !in_environment("TCP_RX_SEG_SIZE")) {
    set("TCP_TX_SEG_SIZE", "512k");
    set("TCP_RX_SEG_SIZE", "512k");
  }
}

// Two transports let in others than the peer, so they are used only if the user lists them:
// - tcp listens on a port that takes any client, and writes to whatever address a client's request names;
// - sysv makes shared memory that every user of the process's group may write.
void UcxConfig::choose_transports() {
  const std::string wanted = value_of("TLS");
  if (wanted == "all" || wanted.starts_with('^'))
    return set("TLS", text(wanted == "all" ? "^" : wanted + ",", "tcp,sysv").c_str());
  bool has_others = false;
  for (const auto item : std::views::split(wanted, ',')) {
    const std::string_view name(item.begin(), item.end());
    // "\tcp" and "tcp:aux" name it too.
    if (name.find("tcp") != std::string_view::npos)
      uses_tcp_ = true;
    else if (name != "self" && name != "cuda_copy")
      has_others = true;
  }
  uses_only_tcp_ = uses_tcp_ && !has_others;
}

void UcxConfig::let_sender_write() { set("RNDV_SCHEME", "auto"); }

// A value may come from the environment or from one of UCX's files. Printing is UCX's only way to read it back.
std::string UcxConfig::value_of(std::string_view name) const {
  char *printed = nullptr;
  size_t size = 0;
  FILE *stream = open_memstream(&printed, &size);
  if (!stream)
    throw std::bad_alloc();
  ucp_config_print(config_.get(), stream, nullptr, UCS_CONFIG_PRINT_CONFIG);
  const bool complete = std::fclose(stream) == 0 && printed;
  const std::unique_ptr<char, void (*)(void *)> owned(printed, std::free);
  if (!complete)
    throw std::bad_alloc();
  const std::string prefix = text("UCX_", name, "=");
  for (const auto item : std::views::split(std::string_view(printed, size), '\n'))
    if (const std::string_view line(item.begin(), item.end()); line.starts_with(prefix))
      return std::string(line.substr(prefix.size()));
  throw Error(DLF_ERROR_UNAVAILABLE, text("UCX does not report its setting UCX_", name));
}

void UcxConfig::set(const char *name, const char *value) { check_setup(ucp_config_modify(config_.get(), name, value)); }

void UcxConfig::set_default(const char *name, const char *value) {
  if (in_environment(name))
    return;
  // A UCX that was built without a transport does not know that transport's settings.
  if (const ucs_status_t status = ucp_config_modify(config_.get(), name, value); status != UCS_ERR_INVALID_PARAM)
    check_setup(status);
}

} // namespace dlf::ucx
