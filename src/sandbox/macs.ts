import { randomBytes } from 'node:crypto';

export function randomMac(): string {
  return ['BC', '24', '11', ...(randomBytes(3).toString('hex').toUpperCase().match(/../g) ?? [])].join(':');
}
