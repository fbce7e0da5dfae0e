/**
 * A small XML tree for reading and patching documents that are mostly not ours. Whatever a caller does not touch is
 * written back with the same meaning: prefixes, namespace declarations, comments, CDATA and whitespace.
 */
import { SaxesParser } from 'saxes';

export interface XmlElement {
  readonly kind: 'element';
  /** As written, with its prefix. */
  name: string;
  /** Has no prototype, so any attribute name is safe. Namespace declarations are ordinary attributes. */
  attributes: Record<string, string>;
  children: XmlNode[];
}

export interface XmlCharacters {
  readonly kind: 'text' | 'cdata' | 'comment' | 'instruction';
  value: string;
}

export type XmlNode = XmlElement | XmlCharacters;
export type XmlScalar = string | number | bigint | boolean;
/** An undefined attribute is left out, or removed. */
export type XmlAttributes = Readonly<Record<string, XmlScalar | undefined>>;
/** Scalars become text, lists are flattened, and undefined is left out. */
export type XmlContent = XmlNode | XmlScalar | undefined | readonly XmlContent[];

export class XmlError extends Error {
  override readonly name = 'XmlError';
}

export const MAX_XML_DEPTH = 128;

/** Not by an `error` handler: with an eighth handler V8 stores the parser as a hash table, which is much slower. */
class StrictParser extends SaxesParser {
  override fail(message: string): never {
    throw new XmlError(`invalid XML at ${this.makeError(message).message}`);
  }
}

/** Parses one document and returns its root. Errors give a position and never quote text, which may be secret. */
export function parseXml(source: string): XmlElement {
  const document = element('');
  const open = [document];
  const add = (node: XmlNode): void => void open.at(-1)?.children.push(node);
  const parser = new StrictParser();
  parser.on('doctype', () => {
    throw new XmlError('XML with a DOCTYPE is not accepted');
  });
  parser.on('opentag', (tag) => {
    if (open.length > MAX_XML_DEPTH) throw new XmlError(`XML is nested more than ${MAX_XML_DEPTH} deep`);
    const opened: XmlElement = { kind: 'element', name: tag.name, attributes: tag.attributes, children: [] };
    add(opened);
    open.push(opened);
  });
  parser.on('closetag', () => void open.pop());
  parser.on('text', (value) => add({ kind: 'text', value }));
  parser.on('cdata', (value) => add({ kind: 'cdata', value }));
  parser.on('comment', (value) => add({ kind: 'comment', value }));
  parser.on('processinginstruction', ({ target, body }) => add({ kind: 'instruction', value: `${target} ${body}` }));
  parser.write(source).close();
  const [root] = children(document);
  if (!root) throw new XmlError('the XML has no element');
  return root;
}

export function serializeXml(node: XmlNode): string {
  switch (node.kind) {
    case 'text':
      return escapeXml(node.value);
    case 'cdata':
      return `<![CDATA[${node.value.replaceAll(']]>', ']]]]><![CDATA[>')}]]>`;
    case 'comment':
      return `<!--${node.value}-->`;
    case 'instruction':
      return `<?${node.value}?>`;
    case 'element': {
      let tag = node.name;
      for (const [name, value] of Object.entries(node.attributes)) tag += ` ${name}="${escapeAttribute(value)}"`;
      if (node.children.length === 0) return `<${tag}/>`;
      return `<${tag}>${node.children.map(serializeXml).join('')}</${node.name}>`;
    }
  }
}

const NOT_XML = /[^\t\n\r\u0020-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/u;

/** False for text with control characters, which XML cannot hold even when escaped. */
function isXmlText(value: string): boolean {
  return !NOT_XML.test(value);
}

/** A parser turns a literal carriage return into a line feed, so it is escaped too. */
function escapeXml(value: string): string {
  if (!isXmlText(value)) throw new XmlError('text with control characters cannot be stored as XML');
  return value.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;').replaceAll('\r', '&#13;');
}

function escapeAttribute(value: string): string {
  return escapeXml(value).replaceAll('"', '&quot;').replaceAll('\n', '&#10;').replaceAll('\t', '&#9;');
}

export function element(name: string, attributes: XmlAttributes = {}, ...content: XmlContent[]): XmlElement {
  const created: XmlElement = { kind: 'element', name, attributes: Object.create(null), children: [] };
  setAttributes(created, attributes);
  append(created, content);
  return created;
}

export function append(parent: XmlElement, content: XmlContent): void {
  if (content === undefined) return;
  if (typeof content !== 'object') parent.children.push({ kind: 'text', value: String(content) });
  else if ('kind' in content) parent.children.push(content);
  else for (const item of content) append(parent, item);
}

export function cloneElement(source: XmlElement): XmlElement {
  const copies = source.children.map((node) => (node.kind === 'element' ? cloneElement(node) : { ...node }));
  return element(source.name, source.attributes, copies);
}

/** The name without its prefix. */
export function localName(name: string): string {
  return name.slice(name.indexOf(':') + 1);
}

/** Child elements: all of them, or those with exactly this name. */
export function children(parent: XmlElement | undefined, name?: string): XmlElement[] {
  return (parent?.children ?? []).filter(
    (node): node is XmlElement => node.kind === 'element' && (name === undefined || node.name === name),
  );
}

/** Follows the first child of each name: `child(domain, 'os', 'type')`. */
export function child(parent: XmlElement | undefined, ...path: string[]): XmlElement | undefined {
  let current = parent;
  for (const name of path) {
    current = current?.children.find((node): node is XmlElement => node.kind === 'element' && node.name === name);
  }
  return current;
}

/** The element's own text and CDATA, untrimmed. */
export function text(source: XmlElement): string;
export function text(source: XmlElement | undefined): string | undefined;
export function text(source: XmlElement | undefined): string | undefined {
  return source?.children.map((node) => (node.kind === 'text' || node.kind === 'cdata' ? node.value : '')).join('');
}

/** Like `child`, but creates what is missing. */
export function ensureChild(parent: XmlElement, ...path: string[]): XmlElement {
  let current = parent;
  for (const name of path) {
    const next = child(current, name) ?? element(name);
    if (!current.children.includes(next)) append(current, next);
    current = next;
  }
  return current;
}

export function setAttributes(target: XmlElement, attributes: XmlAttributes): void {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined) delete target.attributes[name];
    else target.attributes[name] = String(value);
  }
}

export function setText(target: XmlElement, value: XmlScalar): void {
  target.children = [{ kind: 'text', value: String(value) }];
}

/** Removes the child elements with this name, or those that pass the test. */
export function removeChildren(parent: XmlElement | undefined, which: string | ((node: XmlElement) => boolean)): void {
  if (!parent) return;
  const matches = typeof which === 'string' ? (node: XmlElement): boolean => node.name === which : which;
  parent.children = parent.children.filter((node) => node.kind !== 'element' || !matches(node));
}

/** Leaves `parent` with this one child of the name, or with none. */
export function setChild(parent: XmlElement, name: string, replacement: XmlElement | undefined): void {
  removeChildren(parent, name);
  append(parent, replacement);
}
