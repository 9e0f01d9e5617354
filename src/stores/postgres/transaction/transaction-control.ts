const MAY_CONTROL = /(?:^|[;\n\r]|\*\/)[^\S\n\r]*(?:begin|start|commit|end|rollback|abort|prepare)\b/i;
const CONTROL =
  /(?:^|;)\s*(begin|start|commit|end|abort|prepare\s+transaction|rollback(?!\s+(?:(?:work|transaction)\s+)?to\b))\b/i;

/** The opening of whatever may hold a semicolon or a keyword that means nothing. Names are matched to get past them. */
const OPENING = /--|\/\*|e?'|"|\$(?:[a-z_\u0080-\uffff][\w\u0080-\uffff]*)?\$|[a-z_\u0080-\uffff][\w$\u0080-\uffff]*/gi;

/** The keyword of the first statement in `sql` that would begin or end a transaction. Savepoints are not such. */
export function findTransactionControl(sql: string): string | undefined {
  if (!MAY_CONTROL.test(sql)) return undefined;
  return CONTROL.exec(withoutTextAndComments(sql))?.[1]?.toUpperCase();
}

function withoutTextAndComments(sql: string): string {
  let code = '';
  let position = 0;
  OPENING.lastIndex = 0;
  for (let match = OPENING.exec(sql); match; match = OPENING.exec(sql)) {
    const end = endOf(match[0], sql, OPENING.lastIndex);
    if (end === undefined) continue;
    code += sql.slice(position, match.index) + (match[0] === '--' || match[0] === '/*' ? ' ' : '?');
    position = OPENING.lastIndex = end;
  }
  return code + sql.slice(position);
}

/** Where the comment or quoted text ends; undefined for a name. */
function endOf(opening: string, sql: string, from: number): number | undefined {
  if (opening === '--') return scan(sql, from, /[\n\r]/g, () => true);
  if (opening === '/*') {
    let depth = 1;
    return scan(sql, from, /\/\*|\*\//g, (mark) => (depth += mark === '/*' ? 1 : -1) === 0);
  }
  if (opening.toLowerCase() === "e'") return scan(sql, from, /\\[^]|''|'/g, (mark) => mark === "'");
  if (!/^['"$]/.test(opening)) return undefined;
  const closing = sql.indexOf(opening, from);
  return closing === -1 ? sql.length : closing + opening.length;
}

function scan(sql: string, from: number, marks: RegExp, closes: (mark: string) => boolean): number {
  marks.lastIndex = from;
  for (let match = marks.exec(sql); match; match = marks.exec(sql)) if (closes(match[0])) return marks.lastIndex;
  return sql.length;
}
