"use strict";
// Names and reasons are users' text. They reach the page only through `textContent`.

const ROWS_AT_A_TIME = 50;
const byId = (id) => document.getElementById(id);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const cpus = (millis) => `${+(millis / 1000).toFixed(3)}`;
const bytes = (mib) => (mib < 1024 ? `${mib} MiB` : `${+(mib / 1024).toFixed(1)} GiB`);

function share(node, side, resource) {
  const requested = node[side].reduce((sum, pod) => sum + pod[resource], 0);
  return node[resource] ? `${Math.round((100 * requested) / node[resource])}%` : "";
}

function load() {
  const data = JSON.parse(byId("data").textContent);
  const nodes = data.nodes.map((node) => ({ ...node, now: [], after: [] }));
  const pods = data.pods.map(([name, shape, from, to = -1, why = ""]) => {
    const [namespace, cpu, memory, daemon] = data.shapes[shape];
    const node = nodes[from];
    const target = nodes[to];
    const kind = daemon ? "daemon" : !node ? "pending" : target ? "moves" : "stays";
    const pod = { name: `${namespace}/${name}`, cpu, memory, kind, node, target, why };
    node?.now.push(pod);
    (target ?? node)?.after.push(pod);
    return pod;
  });
  return { nodes, pods };
}

const { nodes, pods } = load();

// The drawing: a canvas for each group and side, since 5,000 nodes with their pods are too many elements.

const LAYERS = ["daemon", "stays", "moves", "pending"];
const SIDES = { now: "added", after: "removed" };

function tileGeometry(width) {
  const largest = nodes.reduce((most, node) => Math.max(most, node.cpu), 1);
  const roomy = nodes.length <= 200;
  const gap = roomy ? 5 : 2;
  const largestToARow = nodes.length <= 24 ? 2 : roomy ? 3 : nodes.length <= 1000 ? 7 : 14;
  return {
    width: (node) => Math.max(roomy ? 16 : 6, Math.floor((((width + gap) / largestToARow) * node.cpu) / largest - gap)),
    height: roomy ? 28 : nodes.length <= 1000 ? 14 : 10,
    gap,
    inset: roomy ? 3 : 1,
  };
}

function arrange(members, geometry, width) {
  let x = 0;
  let y = 0;
  return members.map((node) => {
    const w = geometry.width(node);
    if (x + w > width && x > 0) [x, y] = [0, y + geometry.height + geometry.gap];
    const tile = { node, x, y, w, h: geometry.height };
    x += w + geometry.gap;
    return tile;
  });
}

function drawBar(pen, colours, tile, resource, y, height, inset) {
  const room = tile.w - 2 * inset;
  const end = tile.x + inset + room;
  let x = tile.x + inset;
  let width = 0;
  tile.pods.forEach((pod, index) => {
    width = Math.min(width + (room * pod[resource]) / (tile.node[resource] || 1), end - x);
    // Pods too thin to tell apart are drawn as one, or they would fade to a smudge.
    if (width <= 3 && tile.pods[index + 1]?.kind === pod.kind) return;
    pen.fillStyle = colours[pod.kind];
    pen.fillRect(x, y, width > 3 && room > 30 ? width - 0.75 : width, height);
    [x, width] = [x + width, 0];
  });
}

function drawTile(pen, colours, tile, inset) {
  pen.beginPath();
  pen.roundRect(tile.x + 0.5, tile.y + 0.5, tile.w - 1, tile.h - 1, inset + 1);
  pen.fillStyle = colours.track;
  pen.fill();
  if (tile.node.fate !== "kept") {
    pen.strokeStyle = colours[tile.node.fate];
    pen.stroke();
  }
  const bar = (tile.h - 2 * inset - 1) / 2;
  drawBar(pen, colours, tile, "cpu", tile.y + inset, bar, inset);
  drawBar(pen, colours, tile, "memory", tile.y + inset + bar + 1, bar, inset);
}

function paint(canvas, members, side, colours, width) {
  const geometry = tileGeometry(width);
  const tiles = arrange(members.filter((node) => node.fate !== SIDES[side]), geometry, width);
  const height = (tiles.at(-1)?.y ?? 0) + geometry.height + 4;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${counted(tiles.length, "node")} ${side}`);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const tile of tiles) {
    tile.pods = LAYERS.flatMap((kind) => tile.node[side].filter((pod) => pod.kind === kind));
    drawTile(pen, colours, tile, geometry.inset);
  }
  const nodeAt = ({ offsetX: x, offsetY: y }) =>
    tiles.find((tile) => x >= tile.x && x <= tile.x + tile.w && y >= tile.y && y <= tile.y + tile.h)?.node;
  canvas.onmousemove = (event) => showTip(event, nodeAt(event), side);
  canvas.onmouseleave = (event) => showTip(event);
  canvas.onclick = (event) => {
    const node = nodeAt(event);
    if (node) location.hash = `pods=${encodeURIComponent(`"${node.name}"`)}`;
  };
}

function showTip(event, node, side) {
  const tip = byId("tip");
  tip.hidden = !node;
  event.target.style.cursor = node ? "pointer" : "";
  if (!node) return;
  tip.textContent = [
    node.name + (node.monthly && `, ${node.monthly} a month`),
    `${counted(node[side].length, "pod")}: ${share(node, side, "cpu")} of ${cpus(node.cpu)} CPUs, ` +
      `${share(node, side, "memory")} of ${bytes(node.memory)}`,
    `${node.fate}: ${node.why}`,
  ].join("\n");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
}

function layOutGroups() {
  const groups = new Map();
  for (const node of nodes) {
    if (!groups.has(node.group)) groups.set(node.group, []);
    groups.get(node.group).push(node);
  }
  const changes = (members) => members.some((node) => node.fate === "added" || node.fate === "removed");
  const order = ([a, inA], [b, inB]) => !a - !b || changes(inB) - changes(inA) || a.localeCompare(b, "en");
  return [...groups].sort(order).map(([name, members]) => {
    const [now, after] = Object.values(SIDES).map((absent) => members.filter((node) => node.fate !== absent).length);
    const title = element("b");
    title.append(...(name || "In no group").split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]));
    const label = element("div");
    label.append(title, element("span", `${now} \u2192 ${counted(after, "node")}`, "note"));
    const canvases = { now: element("canvas"), after: element("canvas") };
    const row = element("div", "", "row");
    row.append(label, canvases.now, canvases.after);
    byId("map").append(row);
    // Nodes that stay come first, so that each keeps its place from one side to the other.
    return { canvases, members: [...members].sort((a, b) => changes([a]) - changes([b])) };
  });
}

const groups = layOutGroups();

function draw() {
  const style = getComputedStyle(document.documentElement);
  const names = [...LAYERS, "track", "added", "removed", "blocked"];
  const colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  const width = groups[0]?.canvases.now.clientWidth;
  for (const { canvases, members } of groups) {
    for (const side of Object.keys(SIDES)) paint(canvases[side], members, side, colours, width);
  }
}

// The table. Its view and search are in the address, so that they can be linked to.

function podFate(pod) {
  if (pod.target) return pod.node ? ["moves", `to ${pod.target.name}`] : ["added", `to ${pod.target.name}`];
  if (!pod.node) return pod.why ? ["stuck", pod.why] : ["waits", ""];
  return pod.node.fate === "removed" ? ["removed", "with its node"] : ["stays", ""];
}

const FATES = ["stuck", "added", "removed", "moves", "blocked", "waits", "kept", "stays"];
const FATE_WORDS = { pods: { stuck: "no place", added: "placed", removed: "ends" }, nodes: {} };
const VIEWS = {
  nodes: {
    noun: "node",
    columns: ["Node", "Group", "Pods", "CPU", "Memory", "A month", "Plan", "Why"],
    numbers: [2, 3, 4, 5],
    rows: () =>
      nodes.map((node) => {
        const side = node.fate === "added" ? "after" : "now";
        const use = [node[side].length, share(node, side, "cpu"), share(node, side, "memory")];
        return [node.name, node.group, ...use, node.monthly, node.fate, node.why + (node.blockers ?? []).map((rank) => ` [${rank}]`).join("")];
      }),
  },
  pods: {
    noun: "pod",
    columns: ["Pod", "Node", "CPUs", "Memory", "Plan", "Where or why"],
    numbers: [2, 3],
    rows: () => pods.map((pod) => [pod.name, pod.node?.name ?? "", cpus(pod.cpu), bytes(pod.memory), ...podFate(pod)]),
  },
};
const table = { view: "nodes", limit: ROWS_AT_A_TIME, entries: {} };

function entriesOf(view) {
  return (table.entries[view] ??= VIEWS[view]
    .rows()
    .map((cells) => {
      const fate = cells.at(-2);
      cells[cells.length - 2] = FATE_WORDS[view][fate] ?? fate;
      return { cells, fate, text: ` ${cells.join(" ")} `.toLowerCase() };
    })
    .sort((a, b) => FATES.indexOf(a.fate) - FATES.indexOf(b.fate)));
}

function tableRow(cells, numbers, tagAt, fate = "") {
  const row = element("tr");
  const classAt = (column) => (numbers.includes(column) ? "number" : column === cells.length - 2 ? fate : "");
  row.append(...cells.map((cell, column) => element(tagAt(column), cell, classAt(column))));
  return row;
}

function fillTable() {
  const { noun, columns, numbers } = VIEWS[table.view];
  // A word in quotes must stand whole, so that "node-1" does not find node-10.
  const words = byId("search").value.toLowerCase().split(/\s+/).map((word) => word.replace(/^"|"$/g, " "));
  const all = entriesOf(table.view);
  const found = all.filter((entry) => words.every((word) => entry.text.includes(word)));
  const shown = found.slice(0, table.limit);
  byId("rows").tHead.replaceChildren(tableRow(columns, numbers, () => "th"));
  byId("rows").tBodies[0].replaceChildren(
    ...shown.map(({ cells, fate }) => tableRow(cells, numbers, (column) => (column ? "td" : "th"), fate)),
  );
  const some = found.length < all.length ? `${found.length.toLocaleString("en")} of ` : "";
  byId("count").textContent = some + counted(all.length, noun);
  byId("more").hidden = shown.length === found.length;
  for (const tab of document.querySelectorAll("[data-view]")) tab.ariaPressed = tab.dataset.view === table.view;
}

function show(view, limit = ROWS_AT_A_TIME) {
  Object.assign(table, { view, limit });
  history.replaceState(null, "", `#${new URLSearchParams({ [view]: byId("search").value })}`);
  fillTable();
}

function followAddress() {
  const [view, search] = [...new URLSearchParams(location.hash.slice(1))][0] ?? [];
  if (!Object.hasOwn(VIEWS, view)) return fillTable();
  byId("search").value = search;
  show(view);
  if (search) byId("browser").scrollIntoView();
}

for (const tab of document.querySelectorAll("[data-view]")) tab.onclick = () => show(tab.dataset.view);
byId("search").oninput = () => show(table.view);
byId("more").onclick = () => show(table.view, table.limit * 4);
addEventListener("hashchange", followAddress);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
followAddress();
