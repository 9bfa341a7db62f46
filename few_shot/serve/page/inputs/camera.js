// The camera, as {element, capture(), close()}.

import { h } from "../parts/dom.js";
import { t } from "../words/index.js";
import { snapshot } from "./files.js";

export async function openCamera() {
  if (!navigator.mediaDevices) throw new Error(t.cameraNeedsHttps);
  const stream = await navigator.mediaDevices
    .getUserMedia({ video: { facingMode: "environment" } })
    .catch((error) => {
      throw new Error(error.name === "NotAllowedError" ? t.cameraRefused : t.noCamera);
    });
  const element = h("video.camera", { playsinline: true, "aria-label": t.camera });
  const close = () => stream.getTracks().forEach((track) => track.stop());
  Object.assign(element, { srcObject: stream, muted: true });
  await element.play().catch(() => {
    close();
    throw new Error(t.noCamera);
  });

  function capture() {
    const canvas = h("canvas", { width: element.videoWidth, height: element.videoHeight });
    canvas.getContext("2d").drawImage(element, 0, 0);
    return snapshot(canvas, "camera", "jpeg");
  }

  return { element, capture, close };
}
