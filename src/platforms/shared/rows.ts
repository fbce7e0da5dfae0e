// Proxmox's replies are read leniently: from one release to the next, it sends the same field as a number or as text.

export type Row = Readonly<Record<string, unknown>>;

export function rowOf(value: unknown): Row {
  return typeof value === 'object' && value !== null ? (value as Row) : {};
}

/** A list that is no list is an error: taken as empty, it would say that everything in it is gone. */
export function rowsOf(value: unknown): Row[] {
  if (!Array.isArray(value)) throw new Error('Proxmox VE sent something else where a list was expected.');
  return value.map(rowOf);
}

export function textOf(value: unknown): string {
  if (typeof value === 'boolean') return value ? '1' : '0';
  return typeof value === 'string' || typeof value === 'number' ? String(value) : '';
}

export function numberOf(value: unknown): number {
  const number = Number(textOf(value));
  return Math.abs(number) <= Number.MAX_SAFE_INTEGER ? number : 0;
}

export function flagOf(value: unknown): boolean {
  return /^(1|on|yes|true)$/i.test(textOf(value));
}

/** Proxmox's lists take commas, semicolons or spaces. */
export function listOf(value: unknown): string[] {
  return textOf(value)
    .split(/[,;\s]+/)
    .filter(Boolean);
}
