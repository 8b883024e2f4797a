// Turns tokens into text as they arrive, without ever splitting a character.

/** A character has at most four bytes, so this many tokens include any character that the next token could complete. */
const WINDOW_TOKENS = 4;
/** What the first bytes of a character decode to, until the rest have come. */
const UNFINISHED = '\ufffd';

export interface Decoding {
  /** Whether the token has any text. */
  shows(token: number): boolean;
  decode(tokens: readonly number[]): string;
}

const settled = (text: string): string => (text.endsWith(UNFINISHED) ? text.slice(0, -1) : text);

/** A token's text depends on those before it, as with a leading space, so each is decoded after the last few. */
export class TextStream {
  readonly #decoding: Decoding;
  #window: number[];
  /** Whether the unfinished character came from the prompt. If so, it is output only if a later token completes it. */
  #heldFromPrompt: boolean;

  constructor(decoding: Decoding, prompt: readonly number[]) {
    this.#decoding = decoding;
    this.#window = [];
    for (let at = prompt.length - 1; at >= 0 && this.#window.length < WINDOW_TOKENS; at--) {
      if (decoding.shows(prompt[at])) this.#window.unshift(prompt[at]);
    }
    this.#heldFromPrompt = decoding.decode(this.#window).endsWith(UNFINISHED);
  }

  push(token: number): string {
    if (!this.#decoding.shows(token)) return '';
    const before = settled(this.#decoding.decode(this.#window));
    this.#window.push(token);
    const piece = settled(this.#decoding.decode(this.#window)).slice(before.length);
    if (this.#window.length > WINDOW_TOKENS) this.#window.shift();
    if (piece === '' || !this.#heldFromPrompt) return piece;
    this.#heldFromPrompt = false;
    return piece.startsWith(UNFINISHED) ? piece.slice(1) : piece;
  }

  /** Ends the text, with a replacement character if the last one was left unfinished. */
  flush(): string {
    const held = !this.#heldFromPrompt && this.#decoding.decode(this.#window).endsWith(UNFINISHED);
    this.#window = [];
    return held ? UNFINISHED : '';
  }
}
