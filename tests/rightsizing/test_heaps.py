"""What a container's command and environment say of its heap."""

import json

import pytest

from trimtab.model.quantity import GIB, MIB
from trimtab.rightsizing.objects import Heap
from trimtab.rightsizing.sources.decode.pod import decode_pod


def env(**variables):
    elsewhere = {"valueFrom": {"configMapKeyRef": {"name": "settings", "key": "k"}}}
    return {"env": [{"name": k} | (elsewhere if v is None else {"value": v}) for k, v in variables.items()]}


def args(line):
    return {"args": line.split()}


def shell(line):
    return {"command": ["sh", "-c"], "args": [line]}


THREE, UNKNOWN = Heap(3 * GIB), Heap(0, unknown=True)
HEAPS = [
    (env(JAVA_TOOL_OPTIONS="-Xms1g -Xmx3g"), THREE),
    (env(CATALINA_OPTS="-server\n-Xmx3072M"), THREE),
    (env(ES_JAVA_OPTS="-Xms3G"), THREE),
    (env(JAVA_OPTS="-Xmx1g", _JAVA_OPTIONS="-XX:MaxHeapSize=3221225472"), THREE),
    (env(JAVA_OPTS="-Xmx2g -XX:MaxDirectMemorySize=768m -XX:MaxMetaspaceSize=256m"), THREE),
    ({"command": ["java", "-Xmx3145728k", "-jar", "app.jar"]}, THREE),
    (shell("exec java '-Xmx3g' -jar app.jar; true"), THREE),
    (shell("sbt -J-Xmx3g run"), THREE),
    (env(MAX_HEAP_SIZE="3G"), THREE),
    (env(HADOOP_HEAPSIZE="3072"), THREE),
    (env(NEO4J_server_memory_heap_max__size="3g"), THREE),
    (env(SPARK_EXECUTOR_MEMORY="3g"), THREE),
    (env(NODE_OPTIONS="--max-old-space-size=3072"), THREE),
    ({"args": ["node", "--max_old_space_size", "3072"]}, THREE),
    (env(GOMEMLIMIT="3GiB"), THREE),
    (shell("GOMEMLIMIT=900MiB ./server"), Heap(900 * MIB)),
    (env(DOTNET_GCHeapHardLimit="0xC0000000"), THREE),
    (env(COMPlus_GCHeapHardLimit="C0000000"), THREE),
    (env(DOTNET_GCHeapHardLimitSOH="80000000", DOTNET_GCHeapHardLimitLOH="40000000"), THREE),
    (env(DOTNET_GCHeapHardLimitPercent="4B"), UNKNOWN),
    (env(JAVA_OPTS="-XX:MaxRAMPercentage=75"), UNKNOWN),
    (env(JAVA_OPTS=None), UNKNOWN),
    (env(GOMEMLIMIT=None), UNKNOWN),
    (env(DOTNET_GCHeapHardLimit=None), UNKNOWN),
    (shell("java -Xmx${SIZE}m -jar app.jar"), UNKNOWN),
    (shell("java $EXTRA -jar app.jar") | env(EXTRA=None), UNKNOWN),
    ({"command": ["java", "@/etc/app/options"]}, UNKNOWN),
    ({"envFrom": [{"secretRef": {"name": "settings"}}]}, UNKNOWN),
    (env(JAVA_OPTS="-Xmx3g", JAVA_TOOL_OPTIONS=None), Heap(3 * GIB, unknown=True)),
    (args("postgres -c shared_buffers=3GB -c max_connections=200"), THREE),
    (args("--innodb_buffer_pool_size=3221225472"), THREE),
    (args("--innodb-buffer-pool-size=2G --key-buffer-size=1G"), THREE),
    (args("redis-server --maxmemory 3gb --maxmemory-samples 5 --maxmemory-policy allkeys-lru"), THREE),
    (args("-m 3072 -c 4096"), THREE),
    (args("-m3072"), THREE),
    ({"args": ["-m 3072"]}, THREE),
    (shell("exec memcached -v -m 3072"), THREE),
    (env(MEMCACHED_CACHE_SIZE=3072, MEMCACHED_PORT=11211), THREE),
    (args("mongod --wiredTigerCacheSizeGB 3"), THREE),
    (args("--wiredTigerCacheSizeGB=0.5"), Heap(512 * MIB)),
    (env(MSSQL_MEMORY_LIMIT_MB="3072"), THREE),
    (env(FLINK_PROPERTIES="taskmanager.numberOfTaskSlots: 4\ntaskmanager.memory.process.size: 3 gb"), THREE),
    (args("spark-submit --driver-memory 2g --conf spark.driver.memoryOverhead=1024"), THREE),
    (args("java -mx3g Main"), THREE),
    (env(MEMORY="3G", JVM_OPTS="-Xmx3G"), THREE),
    (env(MEMORY="3"), THREE),
    (env(MAX_RAM="3Gi"), THREE),
    (env(RUNTIME_MEMORY="3G"), THREE),
    (env(SETTINGS='{"cacheBytes": 3221225472}'), THREE),
    (env(NEO4J_server_memory_heap_max__size="2g", NEO4J_server_memory_pagecache_size="1g"), THREE),
    (args("varnishd -s malloc,3G"), THREE),
    (args("cockroach start --cache=.25"), UNKNOWN),
    (args("--max-sql-memory=25%"), UNKNOWN),
    (args("-memory.allowedPercent=60"), UNKNOWN),
    (args("redis-server --maxmemory $(LIMIT)"), UNKNOWN),
    (env(POSTGRES_SHARED_BUFFERS=None), UNKNOWN),
    (env(CACHE_TTL="30m", CACHE_PORT=6379, CACHE_DIR="$HOME/x", CACHE_PASSWORD=None, MEMBERS=3, UPLOAD="3G"), None),
    (shell("mkdir -m 755 /data && python -m server --disk-cache-size 50G --maxmemory 0"), None),
    (env(GOMEMLIMIT="off"), None),
    (env(PASSWORD=None, PORT=8080, JAVA_OPTS="-XX:+HeapDumpOnOutOfMemoryError") | {"args": ["--rate", 0.5]}, None),
]


@pytest.mark.parametrize(("fields", "expected"), HEAPS, ids=str)
def test_heaps(fields, expected):
    pod = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "main", **fields}]}}
    assert decode_pod(json.dumps(pod).encode()).containers[0].heap == expected
