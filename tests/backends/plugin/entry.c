/* A library whose one function is not dlf_plugin_v1. */
const void *ENTRY(const void *host) { return host; }
