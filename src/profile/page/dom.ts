// Builds elements. Strings always become text, never markup.

type Tags = HTMLElementTagNameMap;
type Children = (Node | string)[];
export type Facts = Record<string, string | 0 | undefined>;

export const byId = <E extends HTMLElement = HTMLElement>(id: string): E => document.getElementById(id) as E;

export function element<T extends keyof Tags>(tag: T, properties: Partial<Tags[T]>, ...children: Children): Tags[T] {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function shape(tag: string, attributes: Record<string, string | number>, ...children: Children): SVGElement {
  const node = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, `${value}`);
  node.append(...children);
  return node;
}

/** `colour` is a variable of the style sheet. */
export function swatch(colour: string, className = 'swatch'): HTMLElement {
  const node = element('span', { className });
  node.style.background = `var(--${colour})`;
  return node;
}

const LONGEST_TITLE = 300;

/** Of `facts`, those with no value are left out. */
export function showTooltip({ clientX, clientY }: MouseEvent, title: string, facts: Facts): void {
  const tooltip = byId('tooltip');
  const terms = Object.entries(facts).flatMap(([term, value]) =>
    value ? [element('dt', {}, term), element('dd', {}, value)] : [],
  );
  tooltip.replaceChildren(element('h3', {}, title.slice(0, LONGEST_TITLE)), element('dl', {}, ...terms));
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const below = clientY + 18 + height < innerHeight;
  tooltip.style.left = `${Math.max(4, Math.min(clientX + 12, document.documentElement.clientWidth - width - 4))}px`;
  tooltip.style.top = `${below ? clientY + 18 : Math.max(4, clientY - height - 12)}px`;
}

export function hideTooltip(): void {
  byId('tooltip').hidden = true;
}
