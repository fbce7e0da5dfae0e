import { describe, expect, it } from 'vitest';
import { child, element, ensureChild, parseXml, serializeXml, text } from '../../../src/platforms/shared/xml.ts';

describe('the XML tree', () => {
  it('writes back what it does not understand', () => {
    const source =
      '<a xmlns:q="urn:q">\n  <!-- note --><q:b q:c="1 &amp; 2"> x <![CDATA[<raw>]]></q:b><?app go?><d/>\n</a>';
    expect(serializeXml(parseXml(source))).toBe(source);
  });

  it.each(['<b/>', '"\'&amp;', ']]>', 'a\r\nb\tc\n', '${x} %s', '日本語 🚀', '  '])('keeps %j as text', (value) => {
    const parsed = parseXml(serializeXml(element('a', { value }, value)));
    expect([parsed.attributes.value, text(parsed)]).toEqual([value, value]);
  });

  it.each(['\0', '\x1b[0m', '\ud800'])('refuses to write %j', (value) => {
    expect(() => serializeXml(element('a', {}, value))).toThrow('control characters');
  });

  it.each([
    ['<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', 'DOCTYPE'],
    ['<a>'.repeat(200), 'nested more than'],
    ['<a><b></a>', 'invalid XML at 1:'],
    ['<a/><b/>', 'invalid XML'],
    ['', 'invalid XML'],
  ])('refuses %.30s', (source, message) => {
    expect(() => parseXml(source)).toThrow(message);
  });

  it('treats names from Object.prototype as ordinary attributes', () => {
    const parsed = parseXml('<a __proto__="x"/>');
    expect(parsed.attributes.constructor).toBeUndefined();
    expect(serializeXml(parsed)).toBe('<a __proto__="x"/>');
  });

  it('creates only the missing part of a path', () => {
    const root = parseXml('<a><b k="1"/></a>');
    expect(ensureChild(root, 'b', 'c')).toBe(child(root, 'b', 'c'));
    expect(serializeXml(root)).toBe('<a><b k="1"><c/></b></a>');
  });
});
