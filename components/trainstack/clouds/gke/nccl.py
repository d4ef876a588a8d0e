"""NCCL's settings for GKE's fabrics.

Google ships them as shell profiles on the node. A job's command is its own and sources nothing, so
they are set as variables. The plugins check several of them and refuse to start on other values.
"""

LIBRARIES = "/usr/local/nvidia/lib64"
APERTURE_DEVICES = "/dev/aperture_devices"
TCPX_SOCKETS = "/run/tcpx"

_COMMON = {"LD_LIBRARY_PATH": LIBRARIES, "NCCL_CROSS_NIC": "0", "NCCL_NET_GDR_LEVEL": "PIX"}
_OVER_TCP = _COMMON | {
    "NCCL_SOCKET_IFNAME": "eth0",
    "NCCL_P2P_NET_CHUNKSIZE": "524288",
    "NCCL_P2P_PCI_CHUNKSIZE": "524288",
    "NCCL_P2P_NVL_CHUNKSIZE": "1048576",
}

#: Plugin v3.1.9: gpudirect-tcpx/nccl-config.yaml in GoogleCloudPlatform/container-engine-accelerators.
TCPX = _OVER_TCP | {
    "NCCL_ALGO": "Ring,Tree",
    "NCCL_PROTO": "Simple",
    "NCCL_BUFFSIZE": "4194304",
    "NCCL_DYNAMIC_CHUNK_SIZE": "524288",
    "NCCL_NSOCKS_PERTHREAD": "4",
    "NCCL_SOCKET_NTHREADS": "1",
    "NCCL_P2P_PXN_LEVEL": "0",
    "NCCL_GPUDIRECTTCPX_CTRL_DEV": "eth0",
    "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME": "eth1,eth2,eth3,eth4",
    "NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX": TCPX_SOCKETS,
    "NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS": "500000",
    # The cores on each NIC's own socket.
    "NCCL_GPUDIRECTTCPX_TX_BINDINGS": "eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177",
    "NCCL_GPUDIRECTTCPX_RX_BINDINGS": "eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191",
}

#: Plugin v1.0.15: the release notes in gpudirect-tcpxo/README.md of the same repository.
TCPXO = _OVER_TCP | {
    "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7",
    "NCCL_LIB_DIR": LIBRARIES,
    "NCCL_PROTO": "Simple,LL128",
    "NCCL_BUFFSIZE": "8388608",
    "NCCL_MIN_NCHANNELS": "4",
    "NCCL_NVLS_ENABLE": "1",
    "NCCL_NVLSTREE_MAX_CHUNKSIZE": "131072",
    "NCCL_TUNER_PLUGIN": "libnccl-tuner.so",
    "NCCL_TUNER_CONFIG_PATH": f"{LIBRARIES}/a3plus_tuner_config.textproto",
    "NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE": f"{LIBRARIES}/a3plus_guest_config.textproto",
    "NCCL_FASTRAK_CTRL_DEV": "eth0",
    "NCCL_FASTRAK_IFNAME": ",".join(f"eth{n}" for n in range(1, 9)),
    "NCCL_FASTRAK_NUM_FLOWS": "2",
    "NCCL_FASTRAK_USE_SNAP": "1",
    "NCCL_FASTRAK_USE_LLCM": "1",
    "NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": APERTURE_DEVICES,
    "NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL": "0",
    "NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING": "0",
    "NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS": "600000",
}

#: gIB 1.1. Its profile exists only inside Google's image; these are the values that public
#: workloads which do not source it agree on.
RDMA = _COMMON | {
    "NCCL_NET": "gIB",
    "NCCL_P2P_NET_CHUNKSIZE": "131072",
    "NCCL_NVLS_CHUNKSIZE": "524288",
    "NCCL_IB_ADAPTIVE_ROUTING": "1",
    "NCCL_IB_QPS_PER_CONNECTION": "4",
    "NCCL_IB_TC": "52",
    "NCCL_IB_FIFO_TC": "84",
}
#: gIB's tuning, by GPU model.
RDMA_TUNERS = {
    "nvidia-h200-141gb": "/usr/local/gib/configs/tuner_config_a3u.txtpb",
    "nvidia-b200": "/usr/local/gib/configs/tuner_config_a4.txtpb",
}
