import type { ComponentChildren } from 'preact';

export interface Column<Row> {
  title: string;
  /** Rendered instead of `title`. */
  header?: ComponentChildren;
  cell: (row: Row) => ComponentChildren;
  /** A `main` column identifies the row. A `fill` column takes the remaining width and truncates its content. */
  kind?: 'main' | 'fill' | 'number' | 'actions' | 'select';
}

interface TableProps<Row> {
  label: string;
  rows: Row[];
  rowKey: (row: Row) => string;
  columns: (Column<Row> | false)[];
}

/** A click on a row follows its main link. On a narrow screen the rows become cards, labelled by `data-title`. */
export function Table<Row>({ label, rows, rowKey, columns }: TableProps<Row>) {
  const visibleColumns = columns.filter((column) => column !== false);
  return (
    <div class="table">
      <table aria-label={label}>
        <thead>
          <tr>
            {visibleColumns.map(({ title, header, kind }) => (
              <th key={title} scope="col" class={kind}>
                {header ?? <span class={kind === 'actions' ? 'visually-hidden' : undefined}>{title}</span>}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={rowKey(row)} onClick={followMainLink}>
              {visibleColumns.map(({ title, cell, kind }) => (
                <td key={title} class={kind} data-title={title}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function followMainLink(event: MouseEvent): void {
  const target = event.target as Element;
  if (target.closest('a, button, .select') || getSelection()?.type === 'Range') return;
  target.closest('tr')?.querySelector<HTMLElement>('.main a')?.click();
}
