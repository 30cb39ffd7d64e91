// Plays 16-bit mono sound without gaps as its chunks arrive.

export const RATE = 24000;
const LEAD_SECONDS = 0.05;

export class Speaker {
  #context = new AudioContext({ sampleRate: RATE });
  #playing = new Set();
  #end = 0;

  /** The seconds that are still to be played. */
  get waiting() {
    return Math.max(0, this.#end - this.#context.currentTime);
  }

  /** Gives the chunk's length in seconds. */
  play(base64, rate = RATE) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    const samples = Float32Array.from(new Int16Array(bytes.buffer), (level) => level / 32768);
    if (!samples.length) return 0;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: rate });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#context.destination);
    source.onended = () => this.#playing.delete(source);
    this.#playing.add(source);
    if (!this.waiting) this.#end = this.#context.currentTime + LEAD_SECONDS;
    source.start(this.#end);
    this.#end += buffer.duration;
    return buffer.duration;
  }

  stop() {
    this.#playing.forEach((source) => source.stop());
    this.#end = 0;
  }
}

let shared;

/** Browsers allow sound only after a click or a key, so it is made when first needed. */
export const speaker = () => (shared ??= new Speaker());
export const silence = () => shared?.stop();
