import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import { useStore } from '../data/store.js';
import { theme } from '../data/theme.js';
import { formatCompact } from '../format.js';
import { Card } from './page.js';

interface ChartProps {
  title: string;
  tone: 'green' | 'red' | 'accent';
  unit: string;
  /** Seconds since the epoch. */
  times: number[];
  values: (number | null)[];
  /** Shown while the pointer is not over the chart. */
  summary: string;
  bars?: boolean;
}

const HEIGHT = 168;
const axisTimeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: 'short', hourCycle: 'h23' });
const cursorTimeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });

export function Chart({ title, tone, unit, times, values, summary, bars }: ChartProps) {
  const containerRef = useRef<HTMLDivElement>(null);
  const plotRef = useRef<uPlot>(null);
  const [hoveredIndex, setHoveredIndex] = useState<number | null>(null);
  const currentTheme = useStore(theme);

  useLayoutEffect(() => {
    const element = containerRef.current!;
    // A canvas cannot use CSS variables, so the colours are read from computed properties that the style sheet sets.
    const { color, outlineColor, borderTopColor, fontFamily } = getComputedStyle(element);
    const axis = { stroke: outlineColor, font: `11px ${fontFamily}`, ticks: { show: false } };
    const chart = new uPlot(
      {
        width: element.clientWidth,
        height: HEIGHT,
        padding: [10, 16, 0, 0],
        legend: { show: false },
        cursor: { y: false, drag: { x: false, y: false }, sync: { key: 'overview' } },
        scales: {
          // The range is padded by half a step on each side so that the first and last bars are not clipped.
          x: { range: ({ data: [x] }, min, max) => [min - (x[1]! - x[0]!) / 2, max + (x[1]! - x[0]!) / 2] },
          y: { range: (_, __, max) => [0, Math.max(max * 1.1, 2)] },
        },
        axes: [
          {
            ...axis,
            size: 28,
            space: 64,
            incrs: [1, 2, 5, 10, 15, 30, 60, 120, 240, 360, 720].map((minutes) => minutes * 60),
            grid: { show: false },
            values: (_, ticks) => ticks.map((seconds) => axisTimeFormat.format(seconds * 1000)),
          },
          {
            ...axis,
            size: 48,
            space: 32,
            incrs: Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat(),
            grid: { stroke: borderTopColor, width: 1 },
            values: (_, ticks) => ticks.map(formatCompact),
          },
        ],
        series: [
          {},
          {
            stroke: color,
            fill: bars ? color : color.replace(')', ', 0.12)'),
            width: bars ? 0 : 1.5,
            points: { show: false },
            paths: bars ? uPlot.paths.bars!({ size: [0.6, 8] }) : uPlot.paths.spline!(),
          },
        ],
        hooks: { setCursor: [({ cursor }) => setHoveredIndex(cursor.idx ?? null)] },
      },
      [times, values],
      element,
    );
    plotRef.current = chart;
    const resizeObserver = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizeObserver.observe(element);
    return () => {
      resizeObserver.disconnect();
      chart.destroy();
    };
  }, [currentTheme]);

  useLayoutEffect(() => plotRef.current?.setData([times, values]), [times, values]);

  const time = hoveredIndex === null ? undefined : times[hoveredIndex];
  const hoverLabel =
    time && `${cursorTimeFormat.format(time * 1000)} · ${formatCompact(values[hoveredIndex!] ?? 0)} ${unit}`;
  return (
    <Card title={title} aside={<span class="muted">{hoverLabel ?? summary}</span>}>
      <div ref={containerRef} class={`chart ${tone}`} role="img" aria-label={`${title}: ${summary}`} />
    </Card>
  );
}
