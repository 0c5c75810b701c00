export const STYLE = `
:root {
  color-scheme: light dark;
  --ink: light-dark(#1b2430, #e4e9f0); --soft: light-dark(#586474, #9aa7b8); --line: light-dark(#e1e6ec, #2b3542);
  --paper: light-dark(#fff, #12181f); --ours: light-dark(#eef6ff, #182738); --blue: light-dark(#1d5fae, #7db8ff);
  --idle: light-dark(#e3e7ec, #2b333d); --amber: #f2b13c; --red: light-dark(#d3202f, #ff6b74);
}
body { margin: 0 auto; padding: 20px 24px 48px; max-width: 1240px; font: 15px/1.45 system-ui, sans-serif;
  color: var(--ink); background: var(--paper); overflow-wrap: anywhere; }
h1 { margin: 0 0 8px; font-size: 26px; }
h2 { margin: 0; font-size: 20px; }
p { margin: 2px 0; }
a { color: var(--blue); }
nav { display: flex; flex-wrap: wrap; gap: 4px 18px; margin-top: 10px; }
section { margin-top: 22px; padding-top: 16px; border-top: 1px solid var(--line); }
.note { color: var(--soft); font-size: 13px; }
.verdict { margin-bottom: 8px; padding: 10px 14px; border-left: 4px solid var(--blue); background: var(--ours); }
.scroll { overflow-x: auto; }
table { width: 100%; margin: 8px 0; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 10px; border-bottom: 1px solid var(--line); text-align: right; white-space: nowrap; }
th:first-child { text-align: left; }
thead th { color: var(--soft); }
tbody th { font-weight: inherit; }
tr.idlefence { font-weight: 600; background: var(--ours); }
.harm { color: var(--red); font-weight: 600; }
.key { display: flex; flex-wrap: wrap; gap: 2px 18px; margin: 10px 0 6px; }
.key svg { width: 22px; height: 10px; margin-right: 5px; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)); gap: 10px; }
.charts.scaled { grid-template-columns: repeat(auto-fill, minmax(min(280px, 100%), 1fr)); }
.scaled .desired { stroke-width: 1; }
.scaled .billed { stroke-width: 0.5; }
figure { margin: 0; padding: 8px 6px 4px; border: 1px solid var(--line); border-radius: 6px; }
figure.idlefence { border-color: var(--blue); box-shadow: 0 0 0 1px var(--blue); }
figcaption { padding-left: 6px; font-size: 14px; }
figure svg { display: block; width: 100%; }
text { font-size: 10px; fill: var(--soft); }
.grid { stroke: var(--line); }
.surplus { fill: var(--amber); shape-rendering: crispEdges; }
.billed { fill: none; stroke: var(--ink); stroke-width: 1.2; }
.desired { fill: none; stroke: var(--blue); stroke-width: 1.5; stroke-dasharray: 4 3; }
.kill { stroke: var(--red); stroke-width: 1.4; }
.shade-0 { fill: var(--idle); }
.shade-1 { fill: color-mix(in srgb, var(--blue) 30%, var(--paper)); }
.shade-2 { fill: color-mix(in srgb, var(--blue) 50%, var(--paper)); }
.shade-3 { fill: color-mix(in srgb, var(--blue) 72%, var(--paper)); }
.shade-4 { fill: var(--blue); }
`;
