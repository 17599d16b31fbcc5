// A profiler as NVTX sees one. It writes "domain(name(nested))" to the file in NVTX_TOOL_LOG.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

static FILE *output;

static nvtxDomainHandle_t create_domain(const char *name) {
  fputs(name, output);
  return (nvtxDomainHandle_t)output;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *attributes) {
  const int usable = attributes->size == NVTX_EVENT_ATTRIB_STRUCT_SIZE &&
                     attributes->messageType == NVTX_MESSAGE_TYPE_ASCII;
  return fprintf((FILE *)domain, "(%s", usable ? attributes->message.ascii : "?");
}

static int pop(nvtxDomainHandle_t domain) { return fputs(")", (FILE *)domain); }

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table = NULL;
  unsigned size = 0;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) ||
      !(output = fopen(getenv("NVTX_TOOL_LOG"), "we"))) {
    return 0;
  }
  *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
