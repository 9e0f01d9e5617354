import type { Metric } from '../harness/benchmark-case.ts';
import type { CaseResult } from '../harness/results.ts';
import { formatNumber, getMetricMedian } from './metrics.ts';

const PANEL_WIDTH = 480;
const LABEL_WIDTH = 200;
const BAR_WIDTH = 200;
const LINE_HEIGHT = 22;
const HEADING_HEIGHT = 46;
const MARGIN = 24;
const COLUMN_COUNT = 2;

const STYLE = `
  text { font: 12px system-ui, -apple-system, 'Segoe UI', sans-serif; fill: #1f2328 }
  .title { font-size: 14px; font-weight: 600 }
  .note { fill: #59636e }
  .ours text { font-weight: 600 }
  rect { fill: #afb8c1 }
  .ours rect { fill: #e0234e }
  rect.page { fill: #fff }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc }
    .note { fill: #9198a1 }
    rect { fill: #59636e }
    rect.page { fill: #0d1117 }
  }`;

const escapeXml = (text: string): string => text.replaceAll('&', '&amp;').replaceAll('<', '&lt;');

/** Renders one bar per candidate, best first, on a linear scale from zero. */
function renderPanel(benchmarkCase: CaseResult, metric: Metric): { height: number; svg: string } {
  const bars = benchmarkCase.candidates
    .flatMap((candidate) => {
      const value = getMetricMedian(candidate, metric);
      return value === undefined ? [] : { ...candidate, value };
    })
    .toSorted((a, b) => (metric.better === 'higher' ? b.value - a.value : a.value - b.value));
  const maxValue = Math.max(...bars.map(({ value }) => value));
  const barElements = bars.map(({ name, queue, value }, index) => {
    const width = Math.max(1, Math.round((value / maxValue) * BAR_WIDTH));
    return `<g class="${queue === 'ours' ? 'ours' : 'peer'}" transform="translate(0 ${HEADING_HEIGHT + index * LINE_HEIGHT})">
<text x="${LABEL_WIDTH - 8}" y="12" text-anchor="end">${escapeXml(name === 'ours' ? 'nestjs-task-queue' : name)}</text>
<rect x="${LABEL_WIDTH}" width="${width}" height="16" rx="2"/>
<text x="${LABEL_WIDTH + width + 6}" y="12">${formatNumber(value)}</text>
</g>`;
  });
  const heading = `<text class="title" y="14">${escapeXml(benchmarkCase.title)}</text>
<text class="note" y="32">${escapeXml([metric.label, metric.unit].filter(Boolean).join(', '))}, ${metric.better} is better</text>`;
  return { height: HEADING_HEIGHT + bars.length * LINE_HEIGHT + MARGIN, svg: [heading, ...barElements].join('\n') };
}

/** Renders an SVG document with one panel for each metric that has a goal. */
export function renderChart(cases: CaseResult[], caption: string): string {
  const panels = cases.flatMap((benchmarkCase) =>
    benchmarkCase.metrics.filter(({ goals }) => goals?.length).map((metric) => renderPanel(benchmarkCase, metric)),
  );
  const panelElements: string[] = [];
  let y = MARGIN;
  for (let firstIndex = 0; firstIndex < panels.length; firstIndex += COLUMN_COUNT) {
    const rowPanels = panels.slice(firstIndex, firstIndex + COLUMN_COUNT);
    panelElements.push(
      ...rowPanels.map(
        ({ svg }, column) => `<g transform="translate(${MARGIN + column * PANEL_WIDTH} ${y})">\n${svg}\n</g>`,
      ),
    );
    y += Math.max(...rowPanels.map(({ height }) => height));
  }
  const [width, height] = [MARGIN * 2 + COLUMN_COUNT * PANEL_WIDTH, y + MARGIN];
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" height="${height}" role="img">
<title>Benchmark results</title>
<style>${STYLE}
</style>
<rect class="page" width="${width}" height="${height}"/>
${panelElements.join('\n')}
<text class="note" x="${MARGIN}" y="${y}">${escapeXml(caption)}</text>
</svg>
`;
}
