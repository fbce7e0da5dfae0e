// YAML as cloud-init reads it, which is version 1.1.

import { parseDocument, stringify } from 'yaml';
import { type Inputs, isObject } from '../../schema/inputs.ts';

/** Quotes every string: to YAML 1.1, a bare `no` is false and a MAC of digits is a number. */
export function toYaml(value: object): string {
  const text = stringify(value, {
    version: '1.1',
    defaultStringType: 'QUOTE_DOUBLE',
    defaultKeyType: 'PLAIN',
    doubleQuotedAsJSON: true,
    aliasDuplicateObjects: false,
    lineWidth: 0,
  });
  // Even inside quotes, YAML 1.1 refuses these or reads them as line breaks.
  return text.replace(
    /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

export function cloudConfig(config: object): string {
  return `#cloud-config\n${toYaml(config)}`;
}

/** The library's own messages quote the text, which may be a secret. So an error is only its line. */
export function readYaml(text: string): { value?: unknown; badLine?: number } {
  const document = parseDocument(text, { version: '1.1', uniqueKeys: false, logLevel: 'error' });
  const count = (character: string): number => text.split(character).length - 1;
  const isClosed = count('[') === count(']') && count('{') === count('}') && count('"') % 2 === 0;
  // PyYAML takes lines within quotes and brackets however they are indented.
  const isLenient = ({ code, message }: { code: string; message: string }): boolean =>
    code === 'MISSING_CHAR' ? /closing ["']quote/.test(message) : /Flow (map|sequence) in block/.test(message);
  const [error] = document.errors;
  if (error) return isClosed && isLenient(error) ? {} : { badLine: error.linePos?.[0].line ?? 1 };
  try {
    return { value: document.toJS() };
  } catch {
    return {};
  }
}

export function mappingIn(text: string | Uint8Array | undefined): Inputs | undefined {
  const { value } = readYaml(Buffer.from(text ?? '').toString());
  return isObject(value) ? value : undefined;
}
